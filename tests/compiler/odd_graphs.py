"""Random graphs whose sizes, axes and feeds are often empty or wrong."""

import tfcy
from tests.backends.random_graphs import RandomGraph
from tfcy import errors
from tfcy._values import tensor_protos


class OddGraph(RandomGraph):
    """A `RandomGraph`, and a copy of it whose `loose_feeds` take other shapes."""

    def __init__(self, random):
        self.empty_share = random.choice([0, 0.1, 0.3])
        super().__init__(random)
        try:
            loose = self._loosened(changes_constants=random.random() < 0.4)
        except errors.InvalidArgumentError:
            loose = self._loosened(changes_constants=False)
        self.loose_feeds = [loose[x.name] for x in self.feeds]
        self.fetches = [loose[x.name] for x in self.exact + self.rounded]

    def dims(self, rank):
        return [0 if self.random.random() < self.empty_share else n for n in super().dims(rank)]

    def _loosened(self, changes_constants):
        graph_def, free_share = self.graph.as_graph_def(), self.random.choice([0, 0.3, 1, 1])
        # TensorFlow 2.18 aborts on an order with a negative axis.
        orders = {node.input[1] for node in graph_def.node if node.op == "Transpose"}
        for node in graph_def.node:
            if node.op == "Placeholder":
                for dim in node.attr["shape"].shape.dim:
                    dim.size = -1 if self.random.random() < free_share else dim.size
                if free_share == 1 and self.random.random() < 0.7:
                    node.attr["shape"].shape.Clear()
                    node.attr["shape"].shape.unknown_rank = True
            elif node.op == "Const" and changes_constants and self.random.random() < 0.3:
                self._change(node.attr["value"].tensor, 0 if node.name in orders else -2)
        graph = tfcy.Graph()
        graph.import_graph_def(graph_def)
        return {x.name: x for operation in graph.get_operations() for x in operation.outputs}

    def _change(self, tensor, least):
        array = tensor_protos.decode(tensor).copy()
        if array.dtype.kind == "i" and 0 < array.size <= 8:
            array.flat[self.random.randrange(array.size)] = self.random.randint(least, 4)
            tensor.Clear()
            tensor_protos.encode(array, tensor)

    def odd_values(self):
        """Return a value for each feed. A size may change in all feeds, or in only one."""
        random = self.random
        sizes = {None: random.choice([0, 0, 1, 2, 3])}
        if random.random() < 0.5:
            sizes[random.choice([1, *random.choice(self.feeds).shape])] = random.randint(0, 2)
        values = []
        for x, loose in zip(self.feeds, self.loose_feeds, strict=True):
            shape = [sizes.get(n, n) for n in x.shape]
            if shape and random.random() < 0.15:
                shape[random.randrange(len(shape))] = random.randint(0, 3)
            if loose.shape is not None:
                shape = [
                    n if fixed is None else fixed
                    for n, fixed in zip(shape, loose.shape, strict=True)
                ]
            elif random.random() < 0.1:
                shape = random.choice([shape[1:], shape[:-1], [*shape, 1], [2, *shape]])
            values.append(self.array(x.dtype, shape))
        return values
