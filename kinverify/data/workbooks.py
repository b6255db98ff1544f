"""Excel workbooks as CSV text, so that every table reader takes them."""

import re
import warnings
import zipfile
from functools import lru_cache
from pathlib import Path

import pandas as pd

from kinverify.errors import InputError, first_few, require

WORKBOOK_SUFFIXES = ".xlsx", ".xlsm"
MAX_UNCOMPRESSED_BYTES = 1 << 30
IMAGE_CELL = re.compile(r"(?i)\.(?:jpe?g|png|webp|avif|tiff?|bmp|gif|hei[cf])\b|mid\d+")


def read_workbook(path: Path) -> str:
    """Return the one worksheet that names images, as CSV with the worksheet's row numbers as line numbers."""
    status = path.stat()
    return _convert_workbook(path.absolute(), (status.st_mtime_ns, status.st_ctime_ns, status.st_size))


@lru_cache(1)
def _convert_workbook(path: Path, file_version: object) -> str:
    """`file_version` is only a cache key. Each reader looks at the header before one of them takes the table."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        require(size <= MAX_UNCOMPRESSED_BYTES, f"{path} is past the limit of 1 GB uncompressed; save it as CSV")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # styles that openpyxl does not know
            sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except InputError, PermissionError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise InputError(f"{path} is not a readable Excel workbook ({error}); save it again, or as CSV") from error
    texts = {name: sheet.to_csv(index=False, header=False, lineterminator="\n") for name, sheet in sheets.items()}
    names = [name for name, text in texts.items() if IMAGE_CELL.search(text)] or [*texts][:1]
    require(len(names) == 1, f"{path} names images in the worksheets {first_few(names)}; save each as its own file")
    return texts[names[0]]
