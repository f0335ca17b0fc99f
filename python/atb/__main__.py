import sys

from atb._cli import main

sys.exit(main())
