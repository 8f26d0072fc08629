"""The .pxd files against the headers of the installed TensorFlow."""

import ctypes
import re
import subprocess
import sys
import sysconfig

import pytest
from pycparser import c_ast, c_parser

from tests.support import ROOT
from tfcy import _capi, _capi_eager, _capi_experimental, _capi_ops
from tfcy._tensorflow import locate, runtime

INCLUDES = '#include "tensorflow/c/c_api.h"\n#include "tensorflow/c/c_api_experimental.h"\n'
# What tfcy uses of a header that is C++, and that it does not declare in full.
EXTRA_HEADER = "tensorflow/c/eager/c_api_experimental.h"
EXTRA_FUNCTIONS = {"TFE_OpSetAttrValueProto"}
CAPSULES = {**_capi.__pyx_capi__, **_capi_eager.__pyx_capi__, **_capi_experimental.__pyx_capi__}
MANGLING = re.compile(
    r"(?:struct |enum |union )?__pyx_t_4tfcy_\d+_capi(?:_eager|_experimental|_ops)?_"
)


def include_folder():
    return locate.package_folder("tensorflow") / "include"


def compile_c(source, *flags):
    folders = [f"-I{include_folder()}", f"-I{sysconfig.get_path('include')}"]
    command = ["cc", *folders, *flags, "-x", "c", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True)


class Headers(c_ast.NodeVisitor):
    """The exported functions, the enumerators and the structs' fields that the headers declare."""

    def __init__(self):
        self.functions, self.enumerators, self.structs = set(), set(), {}
        lines, ours = [], False
        for line in compile_c(INCLUDES, "-E", "-D__attribute__(x)=").stdout.splitlines():
            if line.startswith("# "):
                ours = str(include_folder()) in line
            elif ours:
                lines.append(line)
        standard = "size_t int64_t uint64_t uint32_t uint8_t"
        typedefs = "".join(f"typedef int {name};" for name in standard.split())
        tree = c_parser.CParser().parse(typedefs + "\n".join(lines))
        inline = {node.decl.name for node in tree.ext if isinstance(node, c_ast.FuncDef)}
        for node in tree.ext:
            if isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
                self.functions.add(node.name)
            elif not isinstance(node, c_ast.FuncDef):
                self.visit(node)
        self.functions -= inline

    def visit_Enumerator(self, node):
        self.enumerators.add(node.name)

    def visit_Struct(self, node):
        if node.decls:
            self.structs[node.name] = [field.name for field in node.decls]

    visit_Union = visit_Struct


@pytest.fixture(scope="module")
def headers():
    return Headers()


def signature_of(capsule):
    get_name = ctypes.pythonapi.PyCapsule_GetName
    get_name.restype, get_name.argtypes = ctypes.c_char_p, [ctypes.py_object]
    return MANGLING.sub("", get_name(capsule).decode())


def same_type(first, second, label):
    return f'_Static_assert(__builtin_types_compatible_p({first}, {second}), "{label}");\n'


def test_no_function_is_missing_or_extra(headers):
    assert len(headers.functions) > 300
    assert set(CAPSULES) == headers.functions | EXTRA_FUNCTIONS


def test_every_signature_matches():
    checks = [same_type(f"__typeof__(&{n})", signature_of(c), n) for n, c in CAPSULES.items()]
    text = (include_folder() / EXTRA_HEADER).read_text()
    extras = [re.search(rf"extern [^;(]*\b{name}\([^;]*;", text)[0] for name in EXTRA_FUNCTIONS]
    done = compile_c(INCLUDES + "".join(extras + checks), "-fsyntax-only")
    assert done.returncode == 0, done.stderr


def test_the_functions_that_register_ops_match():
    capsules = _capi_ops.__pyx_capi__
    checks = [same_type(f"__typeof__(&{n})", signature_of(c), n) for n, c in capsules.items()]
    names = "OpDefinitionBuilder", "ShapeInferenceContext", "ShapeHandle", "DimensionHandle"
    types = "".join(f"typedef struct TF_{n} TF_{n};" for n in names)  # the header assumes C++
    done = compile_c(f'{types}\n#include "tensorflow/c/ops.h"\n' + "".join(checks), "-fsyntax-only")
    assert len(checks) == 8
    assert done.returncode == 0, done.stderr


def test_a_wrong_signature_would_be_noticed():
    wrong = signature_of(CAPSULES["TF_Dim"]).replace("int64_t", "int")
    done = compile_c(INCLUDES + same_type("__typeof__(&TF_Dim)", wrong, "wrong"), "-fsyntax-only")
    assert "static assertion failed" in done.stderr


def test_every_enum_and_struct_matches(headers, tmp_path):
    source = tmp_path / "everything.pyx"
    modules = ("_capi", "_capi_eager", "_capi_experimental")
    source.write_text("".join(f"from tfcy cimport {module}\n" for module in modules))
    subprocess.run([sys.executable, "-m", "cython", "-3", f"-I{ROOT}", source], check=True)
    generated = source.with_suffix(".c").read_text()

    def ours(name, kind):
        found = re.search(rf"{kind}4tfcy_\d+_capi(_eager|_experimental)?_{name}\b", generated)
        assert found, f"{name} is not declared"
        return found[0]

    checks = []
    for name in headers.enumerators:
        checks.append(f'_Static_assert((int){name} == (int){ours(name, "__pyx_e_")}, "{name}");\n')
    structs = {name: fields for name, fields in headers.structs.items() if name}
    assert len(structs) > 15
    for name, fields in structs.items():
        mine = ours(name, "(struct|union) __pyx_t_")
        checks.append(f'_Static_assert(sizeof({name}) == sizeof({mine}), "{name}");\n')
        for field in fields:
            a, b = f"(({name}*)0)->{field}", f"(({mine}*)0)->{field}"
            checks.append(
                f"_Static_assert(offsetof({name}, {field}) == offsetof({mine}, {field})"
                f" && sizeof({a}) == sizeof({b})"
                f' && __builtin_classify_type({a}) == __builtin_classify_type({b}), "{field}");\n'
            )
    done = compile_c(generated + INCLUDES + "".join(checks), "-fsyntax-only")
    assert done.returncode == 0, done.stderr


def test_every_call_is_known_to_exist():
    """A function is checked when the library loads, or its module asks for it with `require`."""
    for source in (ROOT / "tfcy").rglob("*.pyx"):
        text = source.read_text()
        called = set(re.findall(r"\b(TFE?_\w+)\(", text)) & set(CAPSULES)
        required = set(re.findall(r'"(TFE?_\w+)"', text))
        assert called <= runtime.ESSENTIAL | required, source.name
