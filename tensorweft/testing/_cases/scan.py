from tensorweft import kernel_names as names
from tensorweft.testing._case import ANY, Row
from tensorweft.testing._cases.reduction import shapes_along_axes, values_along_axes

ROWS = dict.fromkeys((names.CumProd, names.CumSum), Row(ANY, values_along_axes, shapes_along_axes))
