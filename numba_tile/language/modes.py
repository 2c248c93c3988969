"""The options that operations take."""

import enum


class RoundingMode(enum.Enum):
    """How a floating-point result is rounded."""

    RN = "nearest_even"
    RZ = "zero"
    RM = "negative_inf"
    RP = "positive_inf"
    RA = "nearest_away"
    FULL = "full"
    APPROX = "approx"
    RZI = "nearest_int_to_zero"


class PaddingMode(enum.Enum):
    """What a load gives for the elements of a tile that lie outside its array.

    `EDGE`, `WRAP` and `REFLECT` give elements of the array itself, as they do in `np.pad`.
    """

    UNDETERMINED = "undetermined"
    ZERO = "zero"
    NEG_ZERO = "neg_zero"
    NAN = "nan"
    POS_INF = "pos_inf"
    NEG_INF = "neg_inf"
    EDGE = "edge"
    WRAP = "wrap"
    REFLECT = "reflect"


EXTENSIONS = (PaddingMode.EDGE, PaddingMode.WRAP, PaddingMode.REFLECT)


class MemoryOrder(enum.Enum):
    """How an access is ordered with the block's other accesses, as other blocks see them."""

    WEAK = "weak"
    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"


class MemoryScope(enum.Enum):
    """Whom a memory order holds for."""

    NONE = "none"
    BLOCK = "block"
    CLUSTER = "cluster"
    DEVICE = "device"
    SYS = "sys"
