"""A parser for the subcommands that train nothing."""

import argparse
from typing import NoReturn

from kinverify.errors import InputError


class PlainParser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"kinverify {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")
