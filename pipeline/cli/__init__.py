"""The command line's entry point: signal handling and the exit status of errors."""

import signal
import sys

from ...core.errors import UserError, require_no_secret
from ...core.network_defaults import apply_network_defaults
from .definitions import app
from .options import expand_list_options


def main() -> None:
    apply_network_defaults()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # clean up as on Ctrl-C, unless ignored, as under nohup
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)
    try:
        for argument in sys.argv[1:]:  # before another error message can echo a secret
            require_no_secret(argument, "An argument")
        app(expand_list_options(sys.argv[1:]), prog_name="framecast")
    except (UserError, OSError) as error:  # an OSError's message names its file and the cause
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:  # after an installation of only the `predict` dependency group
        print(f"Error: {error}. This needs the full installation: run `pip install .` in the clone.", file=sys.stderr)
        sys.exit(2)
