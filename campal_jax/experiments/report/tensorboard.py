"""Each cycle's numbers in TensorBoard, against the count of labels."""

from collections.abc import Callable
from pathlib import Path

from campal_jax.config.parsing import flatten
from campal_jax.errors import UserError
from campal_jax.storage.records import Metrics


def logger(folder: Path) -> Callable[[Metrics], None]:
    """The function that logs one cycle's metrics in `folder`."""
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise UserError("TensorBoard is an extra: pip install '.[tensorboard]'.") from None

    def log(metrics: Metrics) -> None:
        writer = Writer(str(folder))
        for name, value in flatten(metrics).items():
            if isinstance(value, int | float):
                writer.add_scalar(name.replace(".", "/"), value, metrics["num_labeled"])
        writer.close()

    return log
