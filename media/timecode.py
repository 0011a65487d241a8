"""Converting a SMPTE start timecode to another frame rate."""

import re
from fractions import Fraction

_TIMECODE = re.compile(r"(\d{1,2}):(\d\d):(\d\d)([:;.])(\d{1,5})")


def convert_timecode(timecode: str, input_rate: Fraction, output_rate: Fraction, prepended_count: int) -> str | None:
    """The output's start timecode, or None if `timecode` is malformed.

    The input's first frame keeps its hours, minutes and seconds, and follows `prepended_count` output frames.
    """
    if not (match := _TIMECODE.fullmatch(timecode)):
        return None
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    input_base, base = max(1, round(input_rate)), max(1, round(output_rate))
    # Drop-frame timecode skips this many labels at the start of each minute, except every tenth minute.
    drop_count = base // 15 if match[4] != ":" and base % 30 == 0 and output_rate.denominator == 1001 else 0
    minutes += 60 * hours
    index = (60 * minutes + seconds) * base + frames * base // input_base - drop_count * (minutes - minutes // 10)
    minute_length, ten_minute_length = 60 * base - drop_count, 600 * base - 9 * drop_count
    block_index, remainder = divmod((index - prepended_count) % (144 * ten_minute_length), ten_minute_length)
    label = 600 * base * block_index + remainder + drop_count * max(0, (remainder - drop_count) // minute_length)
    seconds, frames = divmod(label, base)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{';' if drop_count else ':'}{frames:02}"
