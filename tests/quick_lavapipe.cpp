// A Vulkan driver that is lavapipe, with LLVM set to compile quickly. It has no entry points of its
// own: the loader finds lavapipe's through it. tests/environment.sh builds it.
//
// The tests compile thousands of shaders and run each for a moment, so LLVM's time is most of
// theirs. Lavapipe has no variable for either of these settings.

#include <cstddef>

extern "C" void LLVMParseCommandLineOptions(int count, const char *const *options, const char *about);

[[gnu::constructor]] static void skip_the_peephole_optimiser() {
    const char *const options[] = {"lavapipe", "-combiner-disabled"};
    LLVMParseCommandLineOptions(2, options, "");
}

// Every load in a shader is a gather. For a processor whose gathers are slow, LLVM writes a branch
// and a load for each lane instead. Skylake's are fast, and need nothing beyond AVX2.
namespace llvm::sys {
struct StringRef {
    const char *text;
    std::size_t length;
};

StringRef getHostCPUName() { return {"skylake", 7}; }
}
