import sys

from steadyrag.cli import main

sys.exit(main())
