// The outline of PyTorch's caching allocator, in the namespace NAMESPACE, which its builds for CUDA
// and ROCm name differently. With -DCORE it is the library that has the allocator, with -DSIBLING
// the one that has the pluggable allocator, and otherwise a program that makes two tensors.
#include <cstdint>
#include <functional>
#include <memory>

namespace NAMESPACE {
struct TraceEntry {
    enum { ALLOC, FREE_REQUESTED, FREE_COMPLETED, SEGMENT_ALLOC } action;
    int8_t device;
    size_t address;
    std::shared_ptr<void> context;
    void *stream;
    size_t size;
};
using Tracker = std::function<void(const TraceEntry &)>;

struct Allocator {
    virtual void emit(const TraceEntry &) {}
    virtual void init(int devices) = 0;
    virtual void attachAllocatorTraceTracker(Tracker) = 0;
};
extern Allocator *allocator;

#ifdef CORE
static struct NativeCachingAllocator : Allocator {
    bool has_devices = false;
    Tracker tracker = [](const TraceEntry &) {};
    void emit(const TraceEntry &entry) override { tracker(entry); }
    void init(int devices) override { has_devices = true; }
    void attachAllocatorTraceTracker(Tracker added) override { if (has_devices) tracker = added; }
} native;
Allocator *allocator = &native;
#endif
}
using namespace NAMESPACE;

#if defined SIBLING
namespace torch::cuda::CUDAPluggableAllocator {
struct CUDAPluggableAllocator : Allocator {
    void init(int devices) override;
    void attachAllocatorTraceTracker(Tracker) override;
};
void CUDAPluggableAllocator::init(int devices) { allocator = nullptr; }
void CUDAPluggableAllocator::attachAllocatorTraceTracker(Tracker) {}
}
#elif !defined CORE
int main() {
    const size_t start = 0x7000000000;
    allocator->init(2);
    allocator->emit({TraceEntry::SEGMENT_ALLOC, 1, start, {}, {}, 2 << 20});
    allocator->emit({TraceEntry::ALLOC, 1, start, {}, {}, 1000});
    allocator->emit({TraceEntry::ALLOC, 1, start + 1024, {}, {}, 2000});
    allocator->emit({TraceEntry::FREE_COMPLETED, 1, start, {}, {}, 1000});
}
#endif
