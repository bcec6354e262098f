"""Deep active learning for images. Without arguments, runs the quick start."""

import argparse
import sys
from collections.abc import Sequence

import campal_jax
from campal_jax.errors import UserError

_EXAMPLES = """\
examples:
  python -m campal_jax.main
  python -m campal_jax.main --config=configs/cifar10.py --config.strategy.name=badge
  python -m campal_jax.main --config=configs/paper.py:svhn --workdir=runs/svhn
  python -m campal_jax.main --config.data.path=my_images.npz
"""


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m campal_jax.main",
        description=__doc__,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("command", nargs="?", choices=["run"], default="run", help="run or resume one experiment")
    add("--config", default="default", metavar="FILE", help="FILE.py[:ARGUMENT] or a recipe's name")
    add("--config.KEY", metavar="VALUE", help="override one key, as in --config.budget.cycles=10")
    add("--workdir", metavar="DIR", help="where the run's files go (default: under runs/)")
    add("--version", action="version", version=campal_jax.__version__)
    # The keys are checked against the config, which can name the valid ones.
    flags = {argument.partition("=")[0] for argument in arguments} - {"--config.KEY"}
    for flag in sorted(flag for flag in flags if flag.startswith("--config.")):
        add(flag, dest=flag.removeprefix("--"), nargs="?", const="true", help=argparse.SUPPRESS)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    flags = _parser(arguments).parse_args(arguments)
    overrides = {
        name.removeprefix("config."): value
        for name, value in vars(flags).items()
        if name.startswith("config.") and value is not None
    }
    try:
        from campal_jax.config.loading import load_config  # Not needed for --help.

        config = load_config(flags.config, overrides)
        campal_jax.run(config, flags.workdir)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes the run.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
