"""The families that many programs never use. `tensorweft` imports them when one of their names is first asked for."""

from tensorweft.ops.counting.bincount import *
from tensorweft.ops.counting.histograms import *
from tensorweft.ops.creation.diagonals import *
from tensorweft.ops.creation.ranges import *
from tensorweft.ops.factorization.basic import slogdet as slogdet
from tensorweft.ops.linalg.einsum import *
from tensorweft.ops.manipulation.padding import *
from tensorweft.ops.reduction.nan import *
from tensorweft.ops.segments.basic import *
from tensorweft.ops.signal import *
from tensorweft.ops.sorting.basic import *
from tensorweft.ops.sorting.searching import *
from tensorweft.ops.sorting.sets import *
from tensorweft.ops.statistics.calculus import *
from tensorweft.ops.statistics.moments import *
from tensorweft.ops.statistics.quantiles import *
