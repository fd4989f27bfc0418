"""What the Makefile runs, before there is a `podium engine`."""

import argparse
import os
import sys

from backends.llama_build.choices import GPU_VARIABLE, GpuChoice
from backends.llama_build.errors import BuildError
from backends.llama_build.steps import describe_installed, ensure_built, rebuild


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m backends.llama_build", description=__doc__)
    parser.add_argument("--again", action="store_true", help="replace the installed build")
    parser.add_argument("--no-summary", action="store_true", help="do not describe the result")
    flags = parser.parse_args()
    gpu = os.environ.get(GPU_VARIABLE) or GpuChoice.AUTO
    if gpu not in list(GpuChoice):
        sys.exit(f"GPU is {gpu!r}, but must be one of {', '.join(GpuChoice)}.")
    try:
        (rebuild if flags.again else ensure_built)(GpuChoice(gpu))
        if not flags.no_summary:
            print(*describe_installed(), sep="\n", file=sys.stderr)
    except BuildError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
