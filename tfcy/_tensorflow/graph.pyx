"""The owner of a `TF_Graph`, and checked references to its nodes.

A port is a `(Node, index)` pair. TensorFlow does not check such handles, so each is checked here
against its graph before it becomes a pointer. TensorFlow's own lock does not cover reading edges,
so `GraphHandle.lock` guards whatever reads or adds them.
"""

cimport cython
from libc.stdint cimport int64_t, uintptr_t

from tfcy cimport _capi as c
from tfcy._platform.stats cimport count_handles
from tfcy._tensorflow.runtime cimport ensure_runtime, require
from tfcy._tensorflow.status cimport Buffer, Status, borrow_buffer, c_string
from tfcy._values.ownership cimport TensorHandle

import threading

from tfcy.errors import InvalidArgumentError


cdef inline str text(const char* value):
    return value.decode("utf-8", "surrogateescape")


@cython.final
cdef class GraphHandle:
    """Owns a `TF_Graph`, and makes the C API's calls on it."""

    def __cinit__(self):
        ensure_runtime()
        self.lock = threading.RLock()
        self.hidden = set()
        self.ptr = c.TF_NewGraph()
        count_handles(1)

    def __dealloc__(self):
        if self.ptr != NULL:
            with nogil:
                c.TF_DeleteGraph(self.ptr)
            count_handles(-1)

    cdef Node node_at(self, TF_Operation* oper):
        cdef Node node = Node.__new__(Node, self)
        node.ptr = oper
        return node

    cdef TF_Operation* operation(self, Node node) except NULL:
        """Return the pointer of a node, which must belong to this graph."""
        # TensorFlow would silently take this graph's op of the same name.
        if node.graph is not self:
            raise InvalidArgumentError(f"the op {node.name!r} belongs to another graph")
        return node.ptr

    cdef TF_Output output(self, port) except *:
        """Return the `TF_Output` of a port, which must exist in this graph."""
        cdef Node node = <Node?>port[0]
        cdef TF_Operation* oper = self.operation(node)
        count = c.TF_OperationNumOutputs(oper)
        if not 0 <= port[1] < count:
            raise InvalidArgumentError(
                f"the op {node.name!r} has {count} output(s), so none with index {port[1]}"
            )
        return TF_Output(oper, port[1])

    cdef Scratch outputs(self, list ports):
        """Return a C array of `TF_Output`."""
        cdef Scratch array = Scratch(len(ports), sizeof(TF_Output))
        for i, port in enumerate(ports):
            (<TF_Output*>array.ptr)[i] = self.output(port)
        return array

    cdef Scratch operations(self, list nodes):
        """Return a C array of `TF_Operation*`."""
        cdef Scratch array = Scratch(len(nodes), sizeof(TF_Operation*))
        for i, node in enumerate(nodes):
            (<TF_Operation**>array.ptr)[i] = self.operation(<Node?>node)
        return array

    def find(self, name):
        """Return the node of this name, or None."""
        cdef bytes encoded = c_string(name, "the name")
        cdef TF_Operation* oper = NULL
        with self.lock:
            oper = c.TF_GraphOperationByName(self.ptr, encoded)
        return None if oper == NULL else self.node_at(oper)

    def nodes(self):
        cdef size_t position = 0
        cdef TF_Operation* oper = NULL
        nodes = []
        with self.lock:
            while True:
                oper = c.TF_GraphNextOperation(self.ptr, &position)
                if oper == NULL:
                    return self.visible(nodes)
                nodes.append(self.node_at(oper))

    def visible(self, list nodes):
        """Return the nodes without those that tfcy added for itself."""
        return [node for node in nodes if node.name not in self.hidden] if self.hidden else nodes

    def to_graph_def(self):
        cdef Buffer buffer = Buffer()
        cdef Status status = Status()
        with self.lock, nogil:
            c.TF_GraphToGraphDef(self.ptr, buffer.ptr, status.ptr)
        status.check()
        return buffer.read()

    def op_def(self, op_type):
        """Return the serialized OpDef of a registered op or of a function in this graph."""
        cdef bytes encoded = c_string(op_type, "the op type")
        cdef Buffer buffer = Buffer()
        cdef Status status = Status()
        with self.lock:
            c.TF_GraphGetOpDef(self.ptr, encoded, buffer.ptr, status.ptr)
        status.check()
        return buffer.read()

    def function_count(self):
        with self.lock:
            return c.TF_GraphNumFunctions(self.ptr)

    def function_defs(self):
        """Return the graph's functions as serialized FunctionDefs."""
        cdef Status status = Status()
        cdef Buffer buffer
        cdef int i, count
        cdef Scratch array
        with self.lock:
            count = c.TF_GraphNumFunctions(self.ptr)
            array = Scratch(count, sizeof(c.TF_Function*))
            with nogil:
                count = c.TF_GraphGetFunctions(
                    self.ptr, <c.TF_Function**>array.ptr, count, status.ptr
                )
        cdef c.TF_Function** functions = <c.TF_Function**>array.ptr
        try:
            status.check()
            definitions = []
            for i in range(count):
                buffer = Buffer()
                with nogil:
                    c.TF_FunctionToFunctionDef(functions[i], buffer.ptr, status.ptr)
                status.check()
                definitions.append(buffer.read())
            return definitions
        finally:
            for i in range(count):
                c.TF_DeleteFunction(functions[i])

    def import_graph_def(
        self, bytes graph_def not None, prefix, list input_map, list control_map, list returned
    ):
        """Import, and return a (node, index) pair for each (name, index) pair in `returned`.

        An index of None asks for the op. `input_map` holds (name, index, port) triples, and
        `control_map` (name, node) pairs.
        """
        cdef c.TF_Buffer buffer = borrow_buffer(graph_def)
        cdef Status status = Status()
        cdef c.TF_ImportGraphDefResults* results = NULL
        cdef TF_Operation** opers = NULL
        cdef TF_Output* outputs = NULL
        cdef int count = 0
        cdef c.TF_ImportGraphDefOptions* options = c.TF_NewImportGraphDefOptions()
        try:
            c.TF_ImportGraphDefOptionsSetPrefix(options, c_string(prefix, "the name"))
            c.TF_ImportGraphDefOptionsSetUniquifyNames(options, True)
            c.TF_ImportGraphDefOptionsSetUniquifyPrefix(options, True)
            for name, index, port in input_map:
                c.TF_ImportGraphDefOptionsAddInputMapping(
                    options, c_string(name, "the name"), index, self.output(port)
                )
            for name, node in control_map:
                c.TF_ImportGraphDefOptionsRemapControlDependency(
                    options, c_string(name, "the name"), self.operation(<Node?>node)
                )
            for name, index in returned:
                encoded = c_string(name, "the name")
                if index is None:
                    c.TF_ImportGraphDefOptionsAddReturnOperation(options, encoded)
                else:
                    c.TF_ImportGraphDefOptionsAddReturnOutput(options, encoded, index)
            with self.lock, nogil:
                results = c.TF_GraphImportGraphDefWithResults(
                    self.ptr, &buffer, options, status.ptr
                )
            status.check()
            c.TF_ImportGraphDefResultsReturnOperations(results, &count, &opers)
            c.TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs)
            elements = []
            for _, index in returned:
                if index is None:
                    elements.append((self.node_at(opers[0]), None))
                    opers += 1
                else:
                    elements.append((self.node_at(outputs.oper), outputs.index))
                    outputs += 1
            return elements
        finally:
            c.TF_DeleteImportGraphDefResults(results)
            c.TF_DeleteImportGraphDefOptions(options)

    def add_node(self, op_type, name, list inputs, list control_inputs, dict attrs, device):
        """Add an op. An input is a port or a list of ports; an attribute is bytes or a tensor."""
        # A description can only be freed by finishing it, so all that may raise comes first.
        cdef bytes c_type = c_string(op_type, "the op type")
        cdef bytes c_name = c_string(name, "the name")
        cdef bytes c_device = c_string(device, "the device")
        cdef list groups = [
            self.outputs(item if isinstance(item, list) else [item]) for item in inputs
        ]
        cdef Scratch controls = self.operations(control_inputs)
        cdef list c_attrs = [
            (
                c_string(key, "the attribute name"),
                value if isinstance(value, bytes) else <TensorHandle?>value,
                Status(),
            )
            for key, value in attrs.items()
        ]
        cdef Status status = Status(), attr_status
        cdef c.TF_OperationDescription* description
        cdef TF_Operation* oper = NULL
        cdef TF_Output* ports
        cdef Py_ssize_t i
        with self.lock:
            description = c.TF_NewOperation(self.ptr, c_type, c_name)
            c.TF_SetDevice(description, c_device)
            for i in range(len(groups)):
                ports = <TF_Output*>(<Scratch>groups[i]).ptr
                if isinstance(inputs[i], list):
                    c.TF_AddInputList(description, ports, len(inputs[i]))
                else:
                    c.TF_AddInput(description, ports[0])
            for i in range(len(control_inputs)):
                c.TF_AddControlInput(description, (<TF_Operation**>controls.ptr)[i])
            for key, value, attr_status in c_attrs:
                set_attr(description, key, value, attr_status)
            with nogil:
                oper = c.TF_FinishOperation(description, status.ptr)
        for _, _, attr_status in c_attrs:
            attr_status.check()
        status.check()
        return self.node_at(oper)

    def set_shape(self, port, tuple shape not None):
        """Tell shape inference more about an output. A GraphDef does not keep this."""
        require("TF_GraphSetTensorShape")
        cdef TF_Output output = self.output(port)
        cdef Scratch dims = Scratch(len(shape), sizeof(int64_t))
        cdef Status status = Status()
        for i, size in enumerate(shape):
            (<int64_t*>dims.ptr)[i] = -1 if size is None else size
        with self.lock:
            c.TF_GraphSetTensorShape(self.ptr, output, <int64_t*>dims.ptr, len(shape), status.ptr)
        status.check()

    def to_function_def(self, name, list inputs, list outputs, list effects):
        """Return the whole graph as a serialized FunctionDef, whose name ends in its hash."""
        require("TF_GraphToFunctionWithControlOutputs")
        cdef bytes c_name = c_string(name, "the name")
        cdef Scratch arguments = self.outputs(inputs), results = self.outputs(outputs)
        cdef Scratch controls = self.operations(effects)
        cdef Status status = Status()
        cdef Buffer buffer = Buffer()
        cdef c.TF_Function* function = NULL
        with self.lock:
            function = c.TF_GraphToFunctionWithControlOutputs(
                self.ptr, c_name, True, -1, NULL, len(inputs), <TF_Output*>arguments.ptr,
                len(outputs), <TF_Output*>results.ptr, NULL,
                len(effects), <const TF_Operation**>controls.ptr, NULL, NULL, NULL, status.ptr,
            )
        status.check()
        c.TF_FunctionToFunctionDef(function, buffer.ptr, status.ptr)
        c.TF_DeleteFunction(function)
        status.check()
        return buffer.read()

    def add_function_def(self, bytes definition not None):
        require("TF_FunctionImportFunctionDef")
        require("TF_GraphCopyFunction")
        cdef Status status = Status()
        cdef c.TF_Function* function = c.TF_FunctionImportFunctionDef(
            <const char*>definition, len(definition), status.ptr
        )
        status.check()
        try:
            with self.lock:
                c.TF_GraphCopyFunction(self.ptr, function, NULL, status.ptr)
        finally:
            c.TF_DeleteFunction(function)
        status.check()

    def add_gradients(self, list ys, list xs, list grad_ys):
        """Return a port for the gradient at each of `xs`, or None where there is none."""
        require("TF_AddGradients")
        if len(grad_ys) != len(ys):
            raise InvalidArgumentError(f"expected {len(ys)} grad_ys, got {len(grad_ys)}")
        cdef Scratch y = self.outputs(ys), x = self.outputs(xs), initial = self.outputs(grad_ys)
        cdef Scratch array = Scratch(len(xs), sizeof(TF_Output))
        cdef TF_Output* results = <TF_Output*>array.ptr
        cdef int i, y_count = len(ys), x_count = len(xs)
        cdef Status status = Status()
        with self.lock, nogil:
            c.TF_AddGradients(
                self.ptr, <TF_Output*>y.ptr, y_count, <TF_Output*>x.ptr, x_count,
                <TF_Output*>initial.ptr, status.ptr, results,
            )
        status.check()
        return [
            None if results[i].oper == NULL else (self.node_at(results[i].oper), results[i].index)
            for i in range(x_count)
        ]


cdef void set_attr(
    c.TF_OperationDescription* description, const char* name, value, Status status
) noexcept:
    """Set an attribute from a serialized AttrValue or from a `TensorHandle`."""
    cdef c.TF_Tensor* tensor
    if isinstance(value, bytes):
        c.TF_SetAttrValueProto(description, name, <const char*>value, len(value), status.ptr)
    else:
        tensor = (<TensorHandle>value).ptr
        with nogil:
            c.TF_SetAttrTensor(description, name, tensor, status.ptr)


@cython.final
@cython.no_gc
cdef class Node:
    """A reference to an op. It keeps its graph alive, and equals any other Node for that op."""

    def __cinit__(self, GraphHandle graph not None):
        self.graph = graph

    def __init__(self, graph):
        raise TypeError("a Node comes only from its graph")

    def __hash__(self):
        return <uintptr_t>self.ptr >> 4

    def __eq__(self, other):
        return isinstance(other, Node) and (<Node>other).ptr == self.ptr

    @property
    def name(self):
        return text(c.TF_OperationName(self.ptr))

    @property
    def type(self):
        return text(c.TF_OperationOpType(self.ptr))

    @property
    def device(self):
        return text(c.TF_OperationDevice(self.ptr))

    @property
    def output_count(self):
        return c.TF_OperationNumOutputs(self.ptr)

    def output_type(self, index):
        return <int>c.TF_OperationOutputType(self.graph.output((self, index)))

    def output_shape(self, index):
        """Return the static shape, with None for what is not known."""
        cdef TF_Output output = self.graph.output((self, index))
        cdef Status status = Status()
        cdef Scratch dims
        cdef int rank
        with self.graph.lock:
            rank = c.TF_GraphGetTensorNumDims(self.graph.ptr, output, status.ptr)
            status.check()
            if rank < 0:
                return None
            dims = Scratch(rank, sizeof(int64_t))
            c.TF_GraphGetTensorShape(self.graph.ptr, output, <int64_t*>dims.ptr, rank, status.ptr)
        status.check()
        return tuple([None if size < 0 else size for size in (<int64_t*>dims.ptr)[:rank]])

    def inputs(self):
        """Return the ports that the op reads."""
        cdef int count = c.TF_OperationNumInputs(self.ptr)
        cdef Scratch array = Scratch(count, sizeof(TF_Output))
        cdef TF_Output* ports = <TF_Output*>array.ptr
        with self.graph.lock:
            c.TF_OperationAllInputs(self.ptr, ports, count)
        return [
            (self.graph.node_at(ports[i].oper), ports[i].index)
            for i in range(count)
            if ports[i].oper != NULL
        ]

    def control_inputs(self):
        cdef Scratch array
        cdef int count
        with self.graph.lock:
            count = c.TF_OperationNumControlInputs(self.ptr)
            array = Scratch(count, sizeof(TF_Operation*))
            c.TF_OperationGetControlInputs(self.ptr, <TF_Operation**>array.ptr, count)
        return [self.graph.node_at((<TF_Operation**>array.ptr)[i]) for i in range(count)]

    def consumers(self, index):
        """Return the nodes that read one of the op's outputs."""
        cdef TF_Output output = self.graph.output((self, index))
        cdef Scratch array
        cdef int count
        with self.graph.lock:
            count = c.TF_OperationOutputNumConsumers(output)
            array = Scratch(count, sizeof(c.TF_Input))
            c.TF_OperationOutputConsumers(output, <c.TF_Input*>array.ptr, count)
        return self.graph.visible(
            [self.graph.node_at((<c.TF_Input*>array.ptr)[i].oper) for i in range(count)]
        )

    def node_def(self):
        cdef Buffer buffer = Buffer()
        cdef Status status = Status()
        with nogil:
            c.TF_OperationToNodeDef(self.ptr, buffer.ptr, status.ptr)
        status.check()
        return buffer.read()

    def attr(self, name):
        """Return an attribute as a serialized AttrValue."""
        cdef Buffer buffer = Buffer()
        cdef Status status = Status()
        c.TF_OperationGetAttrValueProto(
            self.ptr, c_string(name, "the attribute name"), buffer.ptr, status.ptr
        )
        status.check()
        return buffer.read()

    def attr_tensor(self, name):
        """Return a copy of a tensor attribute."""
        cdef bytes encoded = c_string(name, "the attribute name")
        cdef const char* c_name = encoded
        cdef TensorHandle tensor = TensorHandle()
        cdef Status status = Status()
        with nogil:
            c.TF_OperationGetAttrTensor(self.ptr, c_name, &tensor.ptr, status.ptr)
        status.check()
        return tensor
