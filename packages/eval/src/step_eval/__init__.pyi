from .exporting import export_results
from .heads.find import find_heads
from .heads.masking import mask_heads
from .heads.prefix import read_prefix
from .heads.real_tasks import mask_real_tasks
from .heads.settings import FindSettings, MaskSettings, RealTaskSettings, SyntheticSettings
from .heads.show import show_sentence
from .heads.synthetic import synthetic_tasks
from .held_out.measuring import measure_held_out
from .held_out.result import HeldOutSettings
from .metrics import score
from .reporting import write_report
from .reproduction.stages import reproduce
from .runs.grid import run_grid
from .runs.records import find_runs
from .tasks.catalog import Task
from .tasks.own import own_task
from .tasks.protocol import GridOptions, Protocol, ProtocolChanges
from .tasks.splits import Example, Splits

__all__ = [
    "Example",
    "FindSettings",
    "GridOptions",
    "HeldOutSettings",
    "MaskSettings",
    "Protocol",
    "ProtocolChanges",
    "RealTaskSettings",
    "Splits",
    "SyntheticSettings",
    "Task",
    "export_results",
    "find_heads",
    "find_runs",
    "mask_heads",
    "mask_real_tasks",
    "measure_held_out",
    "own_task",
    "read_prefix",
    "reproduce",
    "run_grid",
    "score",
    "show_sentence",
    "synthetic_tasks",
    "write_report",
]
