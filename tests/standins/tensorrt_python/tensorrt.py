"""Stands in for TensorRT, with ONNX Runtime doing the sums on the stream of libcuda.c.

It has only names that the real bindings have, which a test holds it to, and refuses what TensorRT's
documentation says that TensorRT refuses. STANDIN_TENSORRT names a fault to show.
"""

import ctypes
import enum
import os
import pickle

import numpy
import onnx
import onnxruntime

__version__ = "standin"
_FAULT = os.environ.get("STANDIN_TENSORRT")
_DATA_TYPES = {"FLOAT": "f4", "HALF": "f2", "INT32": "i4", "INT64": "i8", "BOOL": "?"}

BuilderFlag = enum.Enum("BuilderFlag", ["TF32"])
DataType = enum.Enum("DataType", _DATA_TYPES)
MemoryPoolType = enum.Enum("MemoryPoolType", ["WORKSPACE"])
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", ["STRONGLY_TYPED"])
TensorLocation = enum.Enum("TensorLocation", ["DEVICE", "HOST"])


def nptype(trt_type):
    return numpy.dtype(trt_type.value).type


def init_libnvinfer_plugins(logger, namespace):
    return True


class Logger:
    WARNING = 2

    def __init__(self, min_severity):
        pass


class ITensor:
    name = shape = None
    is_shape_tensor = False

    def __init__(self, value):
        self.name = value.name
        self.shape = tuple(axis.dim_value or -1 for axis in value.type.tensor_type.shape.dim)


class INetworkDefinition:
    num_inputs = 0

    def get_input(self, index):
        return ITensor(self._model.graph.input[index])


class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network._model = onnx.load(model)
        self._network.num_inputs = len(self._network._model.graph.input)
        return _FAULT != "unsupported"

    def get_error(self, index):
        return "In node 1: UNSUPPORTED_NODE"


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        assert min == opt == max
        self._shapes[input] = tuple(opt)


class IBuilderConfig:
    _tf32 = True
    _profile = None

    def set_memory_pool_limit(self, pool, pool_size):
        pass

    def clear_flag(self, flag):
        self._tf32 = False

    def add_optimization_profile(self, profile):
        self._profile = profile
        return 0


class Builder:
    def __init__(self, logger):
        pass

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        profile = IOptimizationProfile()
        profile._shapes = {}
        return profile

    def build_serialized_network(self, network, config):
        inputs = map(network.get_input, range(network.num_inputs))
        shapes = {tensor.name: tensor.shape for tensor in inputs}
        shapes |= config._profile._shapes if config._profile else {}
        if any(-1 in shape for shape in shapes.values()):
            return None
        wrong = config._tf32 or _FAULT == "inexact"
        return memoryview(pickle.dumps((network._model.SerializeToString(), shapes, wrong)))


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        return None if _FAULT == "other version" else ICudaEngine(*pickle.loads(serialized_engine))


class ICudaEngine:
    num_io_tensors = 0

    def __init__(self, model, shapes, wrong):
        self._session, self._wrong = onnxruntime.InferenceSession(model), wrong
        graph = onnx.load_model_from_string(model).graph
        self._inputs = {value.name: ITensor(value).shape for value in graph.input}
        types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
        self._examples = {
            name: numpy.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(types[name]))
            for name, shape in shapes.items()
        }
        self._outputs = [value.name for value in graph.output]
        results = self._session.run(None, self._examples)
        self._examples |= dict(zip(self._outputs, results, strict=True))
        # In an order of its own, as the real one's may be.
        self._names = sorted(self._examples)
        self.num_io_tensors = len(self._names)

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_dtype(self, name):
        dtype = self._examples[name].dtype
        return next((kind for kind in DataType if dtype == kind.value), DataType.FLOAT)

    def get_tensor_location(self, name):
        return TensorLocation.DEVICE

    def create_execution_context(self):
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._arrays, self._has_run = engine, {}, False
        self._unset = {name for name, shape in engine._inputs.items() if -1 in shape}
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._compute)

    def set_input_shape(self, name, shape):
        self._unset.discard(name)
        return tuple(shape) == self._engine._examples[name].shape

    def get_tensor_shape(self, name):
        return (-1,) if self._unset else self._engine._examples[name].shape

    def set_tensor_address(self, name, memory):
        like = self._engine._examples[name]
        raw = (ctypes.c_char * like.nbytes).from_address(memory)
        self._arrays[name] = numpy.frombuffer(raw, like.dtype).reshape(like.shape)
        return memory % 256 == 0

    def execute_async_v3(self, stream_handle):
        stream = ctypes.c_void_p(stream_handle)
        if not self._has_run or _FAULT == "loop":
            self._has_run = True
            if self._cuda.cuStreamSynchronize(stream):
                return False
        complete = not self._unset and self._arrays.keys() == self._engine._examples.keys()
        return complete and not self._cuda.cuLaunchHostFunc(stream, self._kernel, None)

    def _compute(self, _):
        engine = self._engine
        results = engine._session.run(None, {name: self._arrays[name] for name in engine._inputs})
        for name, result in zip(engine._outputs, results, strict=True):
            self._arrays[name][...] = result * 1.01 if engine._wrong else result
