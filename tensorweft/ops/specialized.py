"""The families that many programs never use. `tensorweft` imports them when one of their names is first asked for."""

from tensorweft.ops.calculus import *
from tensorweft.ops.counting import *
from tensorweft.ops.einsum import *
from tensorweft.ops.factorization import slogdet as slogdet
from tensorweft.ops.histograms import *
from tensorweft.ops.matrices import *
from tensorweft.ops.nan_reduction import *
from tensorweft.ops.padding import *
from tensorweft.ops.quantiles import *
from tensorweft.ops.ranges import *
from tensorweft.ops.searching import *
from tensorweft.ops.segments import *
from tensorweft.ops.sets import *
from tensorweft.ops.signal import *
from tensorweft.ops.sorting import *
from tensorweft.ops.statistics import *
