"""Runs a WebAssembly program. Usage: run_wasi.py PROGRAM [ARGUMENT...]"""

import sys

import wasmtime


def main() -> int:
    system = wasmtime.WasiConfig()
    system.argv = sys.argv[1:]
    system.inherit_stdout()
    system.inherit_stderr()
    store = wasmtime.Store()
    store.set_wasi(system)
    linker = wasmtime.Linker(store.engine)
    linker.define_wasi()
    program = linker.instantiate(store, wasmtime.Module.from_file(store.engine, sys.argv[1]))
    try:
        program.exports(store)["_start"](store)
    except wasmtime.ExitTrap as ending:
        return int(ending.code)
    return 0


if __name__ == "__main__":
    sys.exit(main())
