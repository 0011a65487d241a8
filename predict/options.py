"""The options of `predict`, and their validation."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from ..core.errors import require
from ..core.settings import Settings, parse_section
from ..core.timing import parse_frame_rate
from ..media.encoding import Quality
from ..media.stacks import parse_axes
from ..models.windows import MAX_TARGET_DISTANCE

HOLES = "holes"
MAX_FACTOR = 64


def _parse_rate(value: Any) -> Fraction:
    try:
        rate = Fraction(value)
    except TypeError, ValueError, ArithmeticError:
        raise ValueError("use a number or a ratio, such as 60 or 30000/1001") from None
    require(0.01 <= rate <= 1000, "it must be from 0.01 to 1000")
    return parse_frame_rate(rate)


Rate = Annotated[Fraction, BeforeValidator(_parse_rate)]
Factor = Annotated[float, Field(gt=1, le=MAX_FACTOR)]
Count = Annotated[int, Field(ge=1, le=MAX_TARGET_DISTANCE)]


class PredictOptions(Settings):
    """Exactly one of `rate`, `fps`, `slow`, `future`, `past` and `fill` is set."""

    rate: Factor | None = None
    fps: Rate | None = None
    slow: Factor | None = None
    future: Count | None = None
    past: Count | None = None
    fill: str | None = None
    input_fps: Rate | None = None
    axes: Annotated[str, AfterValidator(parse_axes)] | None = None
    variable: str | None = None
    nodata: float | None = None
    quality: Quality = "standard"
    samples: Annotated[int, Field(ge=1, le=100)] = 1
    seed: Annotated[int, Field(ge=0)] = 0
    temperature: Annotated[float, Field(ge=0)] = 1.0
    device: str = "auto"
    precision: str = "auto"
    anyway: bool = False
    trust_code: bool = False
    cuts: bool = True
    replace_repeats: bool = False
    keep_repeats: bool | None = None  # None keeps repeated frames too, and reports them
    loop: bool = False
    reuse_flow: bool = False
    hardware_codecs: bool = False

    @property
    def replaces_repeats(self) -> bool:
        return self.replace_repeats or self.keep_repeats is False

    @property
    def resamples(self) -> bool:
        return bool(self.rate or self.fps or self.slow)

    def compute_factor(self, input_rate: Fraction) -> Fraction:
        """Return the number of output frames per input frame."""
        return self.fps / input_rate if self.fps else Fraction(self.rate or self.slow or 1).limit_denominator(1001)


def parse_options(values: Mapping[str, object]) -> PredictOptions:
    options = parse_section(PredictOptions, values, "")
    other_mode_count = sum(
        mode is not None for mode in (options.rate, options.slow, options.future, options.past, options.fill)
    )
    require(
        not (options.fps and other_mode_count),
        "--fps is the output's frame rate, and takes no other mode. To set the input's frame rate, use --input-fps.",
    )
    require(
        options.fps or other_mode_count == 1, "Give exactly one of --rate, --fps, --slow, --future, --past and --fill."
    )
    require(not (options.replace_repeats and options.keep_repeats), "--replace-repeats conflicts with --keep-repeats.")
    for option, is_set in (("--replace-repeats", options.replace_repeats), ("--loop", options.loop)):
        require(options.resamples or not is_set, f"{option} requires --rate, --fps or --slow.")
    return options
