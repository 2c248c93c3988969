"""Shows what the compiler made of each line of a kernel. It reads decisions, and makes none."""

from .derived import reports_on
from .explanation import Explanation
from .report import make_report

__all__ = ["Explanation", "make_report", "reports_on"]
