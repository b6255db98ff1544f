import sys

from kinverify.cli.main import main

sys.exit(main())
