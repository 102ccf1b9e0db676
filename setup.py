"""Maps each top-level folder under the one package `ggufsmith`, and builds the kernels.

GGUFSMITH_PLAIN_C=1 builds the kernels without vectors, as on compilers and CPUs that have none.
GGUFSMITH_BUILD_ISA=avx2 builds only that kernel module, which shortens the wait while editing them.
"""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOMS = "quant formats architectures recipes write convert analyze run calibrate publish tools".split()  # noqa: SIM905
PACKAGES = {"ggufsmith": "api"} | {
    ".".join(("ggufsmith", *marker.parent.parts)): marker.parent.as_posix()
    for room in ROOMS
    for marker in sorted(Path(room).rglob("__init__.py"))
}

KERNELS = Path("quant/kernels")
PLAIN_C = bool(os.environ.get("GGUFSMITH_PLAIN_C"))
X86_FLAGS = {
    "avx2": ["-DGGUFSMITH_AVX2", "-mavx2", "-mfma", "-mf16c"],
    "avx512": ["-DGGUFSMITH_AVX512", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
# Fusing a multiplication with an addition changes the last bit, and with it the bytes of some blocks.
GCC_FLAGS = ["-O3", "-funroll-loops", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing"]
# GCC spills the sums of a search to memory once it has merged the search into its caller. Clang ignores these.
GCC_FLAGS += ["-fno-inline-functions-called-once", "--param=max-inline-insns-auto=10"]
MSVC_FLAGS = ["/O2", "/fp:precise"]


def kernel_modules() -> dict[str, list[str]]:
    """The name of each extension, and the flags that only it takes."""
    platform = sysconfig.get_platform()
    only_x86 = platform.endswith("x86_64") and "arm64" not in os.environ.get("ARCHFLAGS", "")
    modules = {"baseline": ["-DGGUFSMITH_PLAIN_C"]} if PLAIN_C else {"baseline": []} | (X86_FLAGS if only_x86 else {})
    if chosen := os.environ.get("GGUFSMITH_BUILD_ISA"):
        modules = {chosen: modules[chosen]}
    return modules | {"cpu": []}


class BuildKernels(build_ext):
    """Runs Cython only when something is to be compiled, and compiles the modules side by side."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        directives = {"language_level": 3, "cdivision": True, "infer_types": True}
        translated = cythonize(self.extensions, build_dir="build/cython", compiler_directives=directives)
        shared = MSVC_FLAGS if self.compiler.compiler_type == "msvc" else GCC_FLAGS
        for extension, result in zip(self.extensions, translated, strict=True):
            extension.sources = result.sources
            extension.extra_compile_args = shared + extension.extra_compile_args
        super().build_extensions()


setup(
    packages=list(PACKAGES),
    package_dir=PACKAGES,
    package_data={"": ["py.typed", "*.pyi", "*.jinja", "*.toml"]},
    include_package_data=False,
    ext_modules=[
        Extension(
            f"ggufsmith.quant.kernels.{name}",
            [(KERNELS / f"{name}.pyx").as_posix()],
            include_dirs=[KERNELS.as_posix()],
            depends=[header.as_posix() for header in sorted(KERNELS.glob("*.h"))],
            extra_compile_args=flags,
        )
        for name, flags in kernel_modules().items()
    ]
    + [Extension(f"ggufsmith.{name}", [name.replace(".", "/") + ".pyx"]) for name in ("formats.strings", "write.pump")],
    cmdclass={"build_ext": BuildKernels},
    # A plain build must not be mistaken for a vector build that is up to date, nor pick up its modules.
    options={"build": {"build_base": "build/plain"}} if PLAIN_C else {},
)
