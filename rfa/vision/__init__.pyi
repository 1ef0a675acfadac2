from .accuracy import Errors as Errors
from .accuracy import evaluate as evaluate
from .config import Config as Config
from .config import preset as preset
from .driving import drive as drive
from .estimator import Estimator as Estimator
from .outlines import picture as picture
from .training import train as train
