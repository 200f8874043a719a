"""The parts of Paddle's protobuf messages that a saved model needs."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from oarlock.core import dtypes

DTYPES = {
    code: dtypes.as_dtype(label)
    for code, label in {
        0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
        20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
        32: "float8_e4m3fn", 33: "float8_e5m2",
    }.items()
}  # fmt: skip
DENSE_TENSOR, TENSOR_ARRAY = 7, 13

# Each field is its number, type and name. A `*` marks a repeated one.
_SCHEMA = {
    "Program": "1 Block* blocks",
    "Block": "1 int32 idx, 2 int32 parent_idx, 3 Variable* vars, 4 Op* ops",
    "Variable": "1 string name, 2 Type type, 3 bool persistable, 5 bool is_parameter, "
    "6 bool stop_gradient",
    "Type": "1 int32 type, 3 Holder dense_tensor, 4 Holder tensor_array",
    "Holder": "1 Tensor tensor",
    # The checksum is ours. Paddle skips a field that it does not know.
    "Tensor": "1 int32 data_type, 2 int64* dims, 1000 fixed32 checksum",
    "Op": "1 Slot* inputs, 2 Slot* outputs, 3 string type, 4 Attribute* attrs",
    "Slot": "1 string parameter, 2 string* arguments",
    "Attribute": "1 string name, 2 int32 type, 3 int32 i, 4 float f, 5 string s, 6 int32* ints, "
    "7 float* floats, 8 bytes* strings, 10 bool b, 11 bool* bools, 12 int32 block_idx, 13 int64 l, "
    "14 int32* blocks_idx, 15 int64* longs, 16 double* float64s, 17 string var_name, "
    "18 string* vars_name, 19 double float64, 20 Scalar scalar, 21 Scalar* scalars",
    "Scalar": "1 int32 type, 2 bool b, 3 int64 i, 4 double r",
}


def _classes(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="oarlock.proto")
    for message, fields in _SCHEMA.items():
        described = file.message_type.add(name=message)
        for number, type_, name in map(str.split, fields.split(",")):
            field = described.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if type_.endswith("*") else field.LABEL_OPTIONAL
            if (element := type_.rstrip("*")) in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{element}"
            else:
                field.type = getattr(field, f"TYPE_{element.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(each)) for each in names]


ProgramMessage, TensorMessage = _classes("Program", "Tensor")
