"""The `nn` dialect: the open, framework-neutral set of composites, one module for each family."""

from stepwell.dialects.nn.activation import *
from stepwell.dialects.nn.adaptive_pooling import *
from stepwell.dialects.nn.convolution import *
from stepwell.dialects.nn.coordinates import *
from stepwell.dialects.nn.creation import *
from stepwell.dialects.nn.detection import *
from stepwell.dialects.nn.diagonal import *
from stepwell.dialects.nn.elementwise import *
from stepwell.dialects.nn.fake_quantization import *
from stepwell.dialects.nn.indexing import *
from stepwell.dialects.nn.linear import *
from stepwell.dialects.nn.local_response import *
from stepwell.dialects.nn.movement import *
from stepwell.dialects.nn.normalization import *
from stepwell.dialects.nn.pooling import *
from stepwell.dialects.nn.quantization import *
from stepwell.dialects.nn.recurrent import *
from stepwell.dialects.nn.reduction import *
from stepwell.dialects.nn.resize import *
from stepwell.dialects.nn.sampling import *
from stepwell.dialects.nn.segment import *
from stepwell.dialects.nn.sequences import *
from stepwell.dialects.nn.strided import *
