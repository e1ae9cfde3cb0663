"""The native entry of a kernel: a METH_FASTCALL function, written in LLVM IR for one contract.

It takes every parameter by position, and then perhaps an array for each output. It runs the kernel if they
are plain NumPy arrays and numbers that meet the conditions. For anything else it returns NotImplemented,
having done nothing, and the binder decides.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from polyopt.codegen.frame import ADDRESS_WORD, EXTENT_WORD, FAULT_EXTENT_SLOT, FAULT_INDEX_SLOT, THREADS_SLOT
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import Expr, Load
from polyopt.model.program import Alternative, Array, Role
from polyopt.model.signature import ArgumentType, ArrayType, ScalarType
from polyopt.runtime.call import cpython
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.native_checks import DECLARATIONS, Checks, View

SYMBOL = "polyopt_entry"
_MOST_COPIED_BYTES = 2**15  # of a result that the kernel has allocated: it takes as long as a call of Python


def entry_text(contract: Contract, types: Mapping[str, ArgumentType]) -> str:
    """The entry's module. A parameter that is in `types` accepts only values of just that type."""
    body = "\n".join(_Writer(contract, types).write())
    return (
        f'{DECLARATIONS}\n@fault_format = private constant [4 x i8] c"iLL\\00"\n'
        '@address_format = private constant [2 x i8] c"L\\00"\n'
        f"define ptr @{SYMBOL}(ptr %self, ptr %args, i64 %count) nounwind {{\n{body}\n}}\n"
    )


def _llvm_type(dtype: DType) -> str:
    return dtype.c_name if dtype.is_float and not dtype.is_half else f"i{dtype.bits}"


def _scalar_kinds(dtype: DType, exactly: ArgumentType | None) -> list[str]:
    """The types in `cpython.TABLE` that a parameter accepts. The binder rounds other numbers to halves."""
    if dtype.is_half:
        return [f"np.{dtype}"]
    python = "float" if dtype.is_float else "bool" if dtype is BOOL else "int"
    if isinstance(exactly, ScalarType):
        weak = {BOOL: "bool", INDEX: "int"}.get(exactly.dtype, "float")
        return [weak if exactly.weak else f"np.{exactly.dtype}"]
    others = ["int"] if dtype.is_float else ["np.int32", "np.uint32", "np.uint64"] if dtype is INDEX else []
    return [python, f"np.{dtype}", *others]


class _Writer(Checks):
    def __init__(self, contract: Contract, types: Mapping[str, ArgumentType]) -> None:
        super().__init__()
        self._contract = contract
        self._types = types
        self._needs = list(contract.guard.needs)
        self._objects: dict[str, str] = {}  # the Python object of each argument and output
        self._views: dict[str, View] = {}
        # Where the references that the entry owns are kept: one for each output and each boxed result.
        names = dict.fromkeys(
            [*(output.name for output in contract.outputs), *contract.results, *contract.made]
        )
        self._owned = {name: f"%owned{n}" for n, name in enumerate(names)}
        self._chosen = {name: f"%chosen{n}" for n, name in enumerate(contract.alternatives)}
        self._owned |= {place: place for place in (*self._chosen.values(), *["%made"] * bool(contract.made))}

    def write(self) -> list[str]:
        contract = self._contract
        self._prologue()
        has_out = self._check_count()
        given = self._read_arguments()
        self.check_sizes(contract.conditions, given, self._views)
        self._check_needs()
        self.check_wants(contract.guard, self._known("least_work", "i64"))
        for output in contract.outputs:
            self._prepare_output(output, has_out)
        self._check_needs()
        assert not self._needs
        self.check_memory(contract.conditions, self._views)
        self.fill_frame(contract, self._views)
        self._prepare_alternatives()
        self._draw_seeds()
        self._run()
        if contract.made:
            self._adopt()
        self._leave(self._result(has_out))
        self.label("exhausted")
        self._call("void", "PyErr_Clear")
        self.do("br label %reject")
        self.label("reject")
        self._leave(self._retained(self._known("NotImplemented")))
        self.label("fail")
        self._leave("null")
        self.label("leave")
        for place in self._owned.values():
            self._call("void", "Py_DecRef", f"ptr {self.let(f'load ptr, ptr {place}')}")
        self.do(f"ret ptr {self.let('load ptr, ptr %result')}")
        return self.lines

    def _prologue(self) -> None:
        outputs = self._contract.outputs
        rank = max(
            (
                array.rank
                for array in (*outputs, *map(self._contract.arrays.__getitem__, self._contract.made))
            ),
            default=0,
        )
        self.do(f"%frame = alloca [{self._contract.frame.slots} x i64]")
        self.do(f"%shape = alloca [{rank} x i64]")
        self.do(f"%strides = alloca [{rank} x i64]")
        self.do("%result = alloca ptr")
        self.do("%overflow = alloca i32")
        for place in self._owned.values():
            self.do(f"{place} = alloca ptr")
            self.do(f"{place}.value = alloca [2 x i64]")
            self.do(f"store ptr null, ptr {place}")
        table = self._field("ptr", "%self", cpython.FIRST_ITEM)
        self.do(f"%table = getelementptr i8, ptr {table}, i64 {cpython.FIRST_BYTE}")

    def _leave(self, result: str) -> None:
        self.do(f"store ptr {result}, ptr %result")
        self.do("br label %leave")

    def _field(self, kind: str, holder: str, offset: int) -> str:
        return self.let(f"load {kind}, ptr {self.let(f'getelementptr i8, ptr {holder}, i64 {offset}')}")

    def _flags(self, array: str, mask: int) -> str:
        return self.let(f"and i32 {self._field('i32', array, cpython.FLAGS)}, {mask}")

    def _known(self, name: str, kind: str = "ptr") -> str:
        return self._field(kind, "%table", 8 * cpython.TABLE.index(name))

    def _call(self, signature: str, function: str, *arguments: str) -> str:
        instruction = f"call {signature} {self._known(function)}({', '.join(arguments)})"
        if signature == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def _retained(self, holder: str) -> str:
        self._call("void", "Py_IncRef", f"ptr {holder}")
        return holder

    def _is_a(self, holder: str, kind: str) -> str:
        return self.let(f"icmp eq ptr {self._field('ptr', holder, cpython.TYPE)}, {self._known(kind)}")

    def _check_count(self) -> str:
        """Whether the outputs are given too."""
        contract = self._contract
        is_bare = self.compare("eq", "%count", len(contract.parameters))
        has_out = "false"
        if contract.outputs and all(
            out.rank and out in contract.returned_outputs for out in contract.outputs
        ):
            has_out = self.compare("eq", "%count", len(contract.parameters) + len(contract.outputs))
        self.require(self.either(is_bare, has_out))
        return has_out

    def _check_needs(self) -> None:
        """Those that can be tested by now. Outputs are made only for a call that this code may take."""
        for name, view in self._views.items():
            self.define_strides(name, view)
        for need in [need for need in self._needs if self.knows(need)]:
            self.require(self.holds(need))
            self._needs.remove(need)

    def _read_arguments(self) -> dict[str, str]:
        """The sizes that are parameters."""
        contract, given = self._contract, {}
        for position, name in enumerate(parameter.name for parameter in contract.parameters):
            holder = self._objects[name] = self._field("ptr", "%args", 8 * position)
            array = contract.arrays.get(name)
            if name in contract.seeds:
                continue
            if array is not None and array.offset is not None:
                self._read_field(array, holder)
            elif array is not None and array.role is Role.ARGUMENT:
                self._read_array(array, holder)
            elif array is not None and array.dtype.is_complex:
                self._read_complex(array, holder)
            elif array is not None:
                self._read_scalar(name, array.dtype, holder, self.frame_slot(contract.frame.arrays[name]))
            elif name in contract.frame.sizes:
                place = self.frame_slot(contract.frame.sizes[name])
                self._read_scalar(name, INDEX, holder, place)
                given[name] = self.let(f"load i64, ptr {place}")
        return given

    def _read_array(self, array: Array, holder: str) -> None:
        rank = 1 if array.flat else array.rank
        self.require(self._is_a(holder, "ndarray"))
        self.require(self.let(f"icmp eq i32 {self._field('i32', holder, cpython.NDIM)}, {rank}"))
        descr = self._field("ptr", holder, cpython.DESCR)
        number = self._field("i32", descr, cpython.TYPE_NUMBER)
        numbers = [*map(str, sorted(cpython.type_numbers(array.dtype)))] or [self._type_number(array.dtype)]
        self.require(self.either(*(self.let(f"icmp eq i32 {number}, {wanted}") for wanted in numbers)))
        self.require(self.let(f"icmp ne i8 {self._field('i8', descr, cpython.BYTE_ORDER)}, {ord('>')}"))
        is_writable = self.let(f"icmp ne i32 {self._flags(holder, cpython.WRITEABLE)}, 0")
        rows = (self._field("ptr", holder, offset) for offset in (cpython.SHAPE, cpython.STRIDES))
        shape, strides = (tuple(self._field("i64", row, 8 * axis) for axis in range(rank)) for row in rows)
        address = self._field("i64", holder, cpython.DATA)
        self._views[array.name] = View(
            array.dtype.itemsize, address, shape, strides, is_writable, array.is_packed
        )
        exactly = self._types.get(array.name)
        if isinstance(exactly, ArrayType) and exactly.unit_axis is None:
            for extent, stride in zip(shape, strides, strict=True):  # there is better code for a unit stride
                is_strided = self.compare("ne", stride, array.dtype.itemsize)
                self.require(self.either(is_strided, self.compare("sle", extent, 1)))

    def _read_field(self, array: Array, holder: str) -> None:
        """It is given the whole structured array, whose dtype the adapter has tested. That spares a view."""
        rank, itemsize = 1 if array.flat else array.outer_rank + 1, array.dtype.itemsize
        self.require(self._is_a(holder, "ndarray"))
        self.require(self.let(f"icmp eq i32 {self._field('i32', holder, cpython.NDIM)}, {rank}"))
        number = self._field("i32", self._field("ptr", holder, cpython.DESCR), cpython.TYPE_NUMBER)
        self.require(self.let(f"icmp eq i32 {number}, {np.dtype(np.void).num}"))
        is_writable = self.let(f"icmp ne i32 {self._flags(holder, cpython.WRITEABLE)}, 0")
        rows = (self._field("ptr", holder, offset) for offset in (cpython.SHAPE, cpython.STRIDES))
        shape, strides = (tuple(self._field("i64", row, 8 * axis) for axis in range(rank)) for row in rows)
        step, *inner = (str(each * itemsize) for each in array.known_strides[array.outer_rank :])
        self.require(self.either(self.compare("eq", strides[-1], step), self.compare("sle", shape[-1], 1)))
        shape += tuple(map(self.value, array.shape[array.outer_rank + 1 :]))
        address = self.let(f"add i64 {self._field('i64', holder, cpython.DATA)}, {array.offset}")
        self._views[array.name] = View(itemsize, address, shape, (*strides, *inner), is_writable)

    def _type_number(self, dtype: DType) -> str:
        """That of bfloat16 depends on what the process registered before it, so it is not compiled in."""
        if dtype is not DType.BFLOAT16:
            return str(dtype.numpy.num)
        return self._field("i32", self._known(f"dtype.{dtype}"), cpython.TYPE_NUMBER)

    def _read_scalar(self, name: str, dtype: DType, holder: str, place: str) -> None:
        done = self.fresh()
        for kind in _scalar_kinds(dtype, self._types.get(name)):
            another = self.fresh()
            self.require(self._is_a(holder, kind), otherwise=another)
            value = self._converted(*self._unboxed(holder, kind), dtype)
            self.do(f"store {_llvm_type(dtype)} {value}, ptr {place}")
            self.do(f"br label %{done}")
            self.label(another)
        self.do("br label %reject")
        self.label(done)

    def _read_complex(self, scalar: Array, holder: str) -> None:
        exactly, part = self._types.get(scalar.name), scalar.dtype.real
        kinds = [f"np.{scalar.dtype}", *["complex"] * (scalar.dtype is DType.COMPLEX128)]
        kinds = [kinds[exactly.weak]] if isinstance(exactly, ScalarType) else kinds
        self.require(self.either(*(self._is_a(holder, kind) for kind in kinds)))
        for n in range(2):
            value = self._field(part.c_name, holder, cpython.SCALAR_VALUE + n * part.itemsize)
            slot = self.frame_slot(self._contract.frame.arrays[scalar.name] + n)
            self.do(f"store {part.c_name} {value}, ptr {slot}")

    def _unboxed(self, holder: str, kind: str) -> tuple[str, DType]:
        if kind == "float":
            return self._call("double", "PyFloat_AsDouble", f"ptr {holder}"), DType.FLOAT64
        if kind == "bool":
            is_true = self.let(f"icmp eq ptr {holder}, {self._known('True')}")
            return self.let(f"zext i1 {is_true} to i8"), BOOL
        if kind == "int":
            value = self._call("i64", "PyLong_AsLongLongAndOverflow", f"ptr {holder}", "ptr %overflow")
            self.require(self.let(f"icmp eq i32 {self.let('load i32, ptr %overflow')}, 0"))
            return value, INDEX
        dtype = DType(kind.removeprefix("np."))
        return self._field(_llvm_type(dtype), holder, cpython.SCALAR_VALUE), dtype

    def _converted(self, value: str, source: DType, dtype: DType) -> str:
        """As `arguments.as_scalar` converts it."""
        if source is dtype:
            return value
        if source is DType.FLOAT32:
            value = self.let(f"fpext float {value} to double")
        elif not source.is_float and source.itemsize < 8:
            value = self.let(f"{'sext' if source.is_signed else 'zext'} {_llvm_type(source)} {value} to i64")
        elif source is DType.UINT64:
            self.require(self.compare("sge", value, 0))
        if dtype.is_float:
            value = value if source.is_float else self.let(f"sitofp i64 {value} to double")
            return value if dtype.itemsize == 8 else self.let(f"fptrunc double {value} to float")
        self.require(self.compare("sge", value, int(dtype.lowest)))
        self.require(self.compare("sle", value, int(min(dtype.highest, INDEX.highest))))
        return value if dtype.itemsize == 8 else self.let(f"trunc i64 {value} to {_llvm_type(dtype)}")

    def _prepare_output(self, output: Array, has_out: str) -> None:
        contract, place = self._contract, self._owned[output.name]
        if not output.rank:
            self.do(f"store ptr {place}.value, ptr {self.frame_slot(contract.frame.arrays[output.name])}")
            return
        shape = [self.value(extent) for extent in output.shape]
        make, done = self.fresh(), self.fresh()
        self.require(has_out, otherwise=make)
        position = len(contract.parameters) + (*contract.returned_outputs, output).index(output)
        self.do(f"store ptr {self._retained(self._field('ptr', '%args', 8 * position))}, ptr {place}")
        self.do(f"br label %{done}")
        self.label(make)
        self._new_array(output, shape, place, "exhausted")
        self.do(f"br label %{done}")
        self.label(done)
        holder = self._objects[output.name] = self.let(f"load ptr, ptr {place}")
        self._read_array(output, holder)
        for actual, extent in zip(self._views[output.name].shape, shape, strict=True):
            self.require(self.compare("eq", actual, extent))

    def _new_array(self, array: Array, shape: Sequence[str], place: str, otherwise: str) -> str:
        self._store_row("%shape", shape)
        new = self._call(
            "ptr",
            "PyArray_New",
            f"ptr {self._known('ndarray')}, i32 {array.rank}, ptr %shape",
            f"i32 {self._type_number(array.dtype)}",
            f"ptr null, ptr null, i32 0, i32 {int(array.contiguous_axis == 0)}, ptr null",
        )
        self.do(f"store ptr {new}, ptr {place}")
        self.require(self.let(f"icmp ne ptr {new}, null"), otherwise=otherwise)
        return new

    def _store_row(self, row: str, values: Sequence[str]) -> None:
        for axis, value in enumerate(values):
            self.do(f"store i64 {value}, ptr {self.let(f'getelementptr i64, ptr {row}, i64 {axis}')}")

    def _prepare_alternatives(self) -> None:
        """Arithmetic on sizes may reject the call, so it comes before the kernel runs."""
        for alternatives in self._contract.alternatives.values():
            for expr in (expr for each in alternatives for expr in each.expressions):
                if not isinstance(expr, Load):
                    self.value(expr)

    def _draw_seeds(self) -> None:
        """Only now is it sure that this code takes the call, and that no other will draw again."""
        for name in self._contract.seeds:
            function, generator = self._known("draw_seed"), self._objects[name]
            boxed = self._call(
                "ptr (ptr, ...)", "PyObject_CallFunctionObjArgs", f"ptr {function}, ptr {generator}, ptr null"
            )
            self.require(self.let(f"icmp ne ptr {boxed}, null"), otherwise="fail")
            seed = self._call("i64", "PyLong_AsLongLongAndOverflow", f"ptr {boxed}", "ptr %overflow")
            self._call("void", "Py_DecRef", f"ptr {boxed}")
            self.do(f"store i64 {seed}, ptr {self.frame_slot(self._contract.frame.arrays[name])}")

    def _run(self) -> None:
        self.do(f"store i64 {self._known('threads', 'i64')}, ptr {self.frame_slot(THREADS_SLOT)}")
        state = self._call("ptr", "PyEval_SaveThread")
        fault = self._call("i32", "kernel", "ptr %frame")
        self._call("void", "PyEval_RestoreThread", f"ptr {state}")
        finished = self.fresh()
        self.require(self.let(f"icmp ne i32 {fault}, 0"), otherwise=finished)
        index, extent = (self._field("i64", "%frame", 8 * n) for n in (FAULT_INDEX_SLOT, FAULT_EXTENT_SLOT))
        self._call(
            "ptr (ptr, ptr, ...)",
            "PyObject_CallFunction",
            f"ptr {self._known('on_fault')}, ptr @fault_format, i32 {fault}, i64 {index}, i64 {extent}",
        )
        self.do("br label %fail")
        self.label(finished)

    def _adopt(self) -> None:
        contract, frame = self._contract, self.let("ptrtoint ptr %frame to i64")
        in_python, done = self.fresh(), self.fresh()
        has_tuples = any(contract.lists.values())
        if not has_tuples:
            self._copy_made(otherwise=in_python)
        self.do(f"br label %{in_python if has_tuples else done}")
        self.label(in_python)
        self._call("void", "PyErr_Clear")
        arguments = f"ptr {self._known('adopt')}, ptr @address_format, i64 {frame}"
        self.do(
            f"store ptr {self._call('ptr (ptr, ptr, ...)', 'PyObject_CallFunction', arguments)}, ptr %made"
        )
        self.do(f"br label %{done}")
        self.label(done)
        made = self.let("load ptr, ptr %made")
        self.require(self.let(f"icmp ne ptr {made}, null"), otherwise="fail")
        for number, name in enumerate(contract.made):
            self._objects[name] = self._field("ptr", made, cpython.FIRST_ITEM + 8 * number)
            if contract.alternatives and name not in contract.lists:
                self._read_array(contract.arrays[name], self._objects[name])

    def _copy_made(self, otherwise: str) -> None:
        """Small results go into ordinary arrays. The blocks are freed only once nothing can fail."""
        contract, blocks, copies = self._contract, [], []
        for array in map(contract.arrays.__getitem__, contract.made):
            record = contract.frame.arrays[array.name]
            shape = [self._field("i64", "%frame", 8 * (record + EXTENT_WORD + n)) for n in range(array.rank)]
            if array.dtype.is_complex:  # the kernel counts parts
                shape[-1] = self.let(f"lshr i64 {shape[-1]}, 1")
            size = str(array.dtype.itemsize)
            for extent in shape:
                size = self.let(f"mul i64 {size}, {extent}")
            self.require(self.compare("ule", size, _MOST_COPIED_BYTES), otherwise=otherwise)
            copies.append(self._new_array(array, shape, self._owned[array.name], otherwise))
            blocks.append(self._field("ptr", "%frame", 8 * (record + ADDRESS_WORD)))
            data = self._field("ptr", copies[-1], cpython.DATA)
            self._call("ptr", "memcpy", f"ptr {data}, ptr {blocks[-1]}, i64 {size}")
            if array.name in contract.lists:
                copies[-1] = self._as_list(self._owned[array.name], otherwise)
        items = (f"ptr {copy}" for copy in copies)
        made = self._call("ptr (i64, ...)", "PyTuple_Pack", f"i64 {len(copies)}", *items)
        self.require(self.let(f"icmp ne ptr {made}, null"), otherwise=otherwise)
        self.do(f"store ptr {made}, ptr %made")
        for block in blocks:
            self._call("void", "free", f"ptr {block}")

    def _as_list(self, place: str, otherwise: str) -> str:
        """Replaces the array that the entry owns there."""
        array = self.let(f"load ptr, ptr {place}")
        items = self._call("ptr", "PyArray_ToList", f"ptr {array}")
        self.do(f"store ptr {items}, ptr {place}")
        self._call("void", "Py_DecRef", f"ptr {array}")
        self.require(self.let(f"icmp ne ptr {items}, null"), otherwise=otherwise)
        return items

    def _result(self, has_out: str) -> str:
        contract = self._contract
        objects = {name: self._chosen_object(name, has_out) for name in dict.fromkeys(contract.results)}
        results = [objects[name] for name in contract.results]
        if contract.returns_tuple:
            items = (f"ptr {result}" for result in results)
            return self._call("ptr (i64, ...)", "PyTuple_Pack", f"i64 {len(results)}", *items)
        return self._retained(results[0] if results else self._known("None"))

    def _chosen_object(self, name: str, has_out: str) -> str:
        """The first alternative that applies, else the result itself. An array given as `out` has none."""
        arrays = self._contract.arrays
        if name not in self._chosen:
            return self._result_object(arrays[name], self._owned[name])
        place, plain, done = self._chosen[name], self.fresh(), self.fresh()
        self.require(self.let(f"xor i1 {has_out}, true"), otherwise=plain)
        for alternative in self._contract.alternatives[name]:
            another = self.fresh()
            self.require(self.compare("ne", self._afterwards(alternative.when), 0), otherwise=another)
            if alternative.start is not None:
                self._make_view(arrays[name], alternative, place)
            else:
                self._own(arrays[alternative.array], place, alternative.is_read_only)
            self.do(f"br label %{done}")
            self.label(another)
        self.do(f"br label %{plain}")
        self.label(plain)
        self._own(arrays[name], place, False)
        self.do(f"br label %{done}")
        self.label(done)
        return self.let(f"load ptr, ptr {place}")

    def _afterwards(self, expr: Expr) -> str:
        """An expression of sizes, or what the kernel left in a scalar output."""
        if not isinstance(expr, Load):
            return self.value(expr)
        value = self.let(f"load {_llvm_type(expr.dtype)}, ptr {self._owned[expr.array]}.value")
        return self.let(f"zext i8 {value} to i64") if expr.dtype is BOOL else value

    def _own(self, array: Array, place: str, is_read_only: bool) -> None:
        holder = self._result_object(array, place)
        if array.name not in self._objects:
            return
        self.do(f"store ptr {self._retained(holder)}, ptr {place}")
        if is_read_only:
            address = self.let(f"getelementptr i8, ptr {holder}, i64 {cpython.FLAGS}")
            self.do(f"store i32 {self._flags(holder, ~cpython.WRITEABLE)}, ptr {address}")

    def _make_view(self, output: Array, view: Alternative, place: str) -> None:
        holder, base = self._objects[view.array], self._views[view.array]

        def offset(first: str, moves: Iterable[str | int]) -> str:
            for move, stride in zip(moves, base.strides, strict=True):
                first = self.let(f"add i64 {first}, {self.let(f'mul i64 {move}, {stride}')}")
            return first

        self._store_row("%shape", self._views[output.name].shape if output.rank else ())
        self._store_row("%strides", [offset("0", map(self.value, steps)) for steps in view.steps])
        data = self.let(
            f"inttoptr i64 {offset(base.address, map(self._afterwards, view.start or ()))} to ptr"
        )
        flags = self._flags(holder, cpython.WRITEABLE)
        new = self._call(
            "ptr",
            "PyArray_New",
            f"ptr {self._known('ndarray')}, i32 {output.rank}, ptr %shape",
            f"i32 {self._type_number(output.dtype)}",
            f"ptr %strides, ptr {data}, i32 0, i32 {flags}, ptr null",
        )
        self.do(f"store ptr {new}, ptr {place}")
        self.require(self.let(f"icmp ne ptr {new}, null"), otherwise="fail")
        status = self._call("i32", "PyArray_SetBaseObject", f"ptr {new}, ptr {self._retained(holder)}")
        self.require(self.let(f"icmp eq i32 {status}, 0"), otherwise="fail")

    def _result_object(self, array: Array, place: str) -> str:
        """A number is boxed, and the reference to it kept in `place`."""
        if array.rank or array.role is Role.ARGUMENT:
            return self._objects[array.name]
        if array.role is Role.OUTPUT:
            value = f"{self._owned[array.name]}.value"
        else:
            value = self.frame_slot(self._contract.frame.arrays[array.name])
        dtype = self._known(f"dtype.{array.dtype}")
        boxed = self._call("ptr", "PyArray_Scalar", f"ptr {value}, ptr {dtype}, ptr null")
        self.do(f"store ptr {boxed}, ptr {place}")
        self.require(self.let(f"icmp ne ptr {boxed}, null"), otherwise="fail")
        return boxed
