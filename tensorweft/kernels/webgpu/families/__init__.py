"""The kernels, with a module or a folder for each family. Importing this package registers them all."""

from tensorweft._submodules import import_submodules

import_submodules(__name__)
