from .sessions import LARGEST_WEIGHT as LARGEST_WEIGHT
from .sessions import ONE as ONE
from .sessions import ZERO as ZERO
from .sessions import Floats as Floats
from .sessions import int8_session as int8_session
from .sessions import open_session as open_session
