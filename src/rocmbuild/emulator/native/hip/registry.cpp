// Device code: what a library's constructors register, and modules loaded by hand.
#include "hip/registry.h"

#include <dlfcn.h>
#include <stdio.h>

#include "hip/api.h"

using namespace emu;

namespace {

// What `.hipFatBinSegment` holds for each source file.
struct Wrapper {
  u32 magic, version;
  const void* bundle;
};

// As in the real runtime, code is loaded when it is first used.
struct Binary {
  const void* bundle;
  Module* loaded = nullptr;

  Module& module() {
    if (loaded) return *loaded;
    loaded = new Module(bundle);
    if (Dl_info library{}; loaded->absence && dladdr(bundle, &library))
      fprintf(stderr, "rocmbuild: warning: %s: %.*s\n", library.dli_fname, loaded->absence.size, loaded->absence.data);
    return *loaded;
  }
};

struct Symbol {
  const void* host;
  Binary* binary;
  const char* name;
};

// Never destroyed: libraries unregister while the process exits.
std::vector<Symbol>& symbols() {
  static auto& list = *new std::vector<Symbol>;
  return list;
}

const Symbol* find(const void* host) {
  for (const Symbol& symbol : symbols())
    if (symbol.host == host) return &symbol;
  return nullptr;
}

void add(void* binary, const void* host, const char* name) {
  Lock lock;
  symbols().push_back({host, static_cast<Binary*>(binary), name});
}

// Calls `use` with the bytes of a device variable.
template <class Use>
hipError_t with_variable(const void* host, size_t offset, size_t size, Use use) {
  return api([&] {
    const Symbol* symbol = find(host);
    const Variable* variable = symbol ? symbol->binary->module().variable(symbol->name) : nullptr;
    if (!variable) return hipErrorInvalidSymbol;
    if (offset > variable->size || size > variable->size - offset) return hipErrorInvalidValue;
    return use(variable->address + offset, variable->size);
  });
}

}  // namespace

const Kernel* emu::registered_kernel(const void* host_function) {
  const Symbol* symbol = find(host_function);
  return symbol ? symbol->binary->module().kernel(symbol->name) : nullptr;
}

EXPORT void* __hipRegisterFatBinary(const Wrapper* wrapper) { return new Binary{wrapper->bundle}; }
EXPORT void __hipRegisterFunction(void* binary, const void* host, char*, const char* name) { add(binary, host, name); }
EXPORT void __hipRegisterVar(void* binary, void* host, char*, const char* name) { add(binary, host, name); }

// Host and device code each reach a __managed__ variable through a pointer of their own.
EXPORT void __hipRegisterManagedVar(void* binary, void** host_pointer, void* initial, const char* name, size_t size) {
  (void)api([&] {
    *host_pointer = allocate(size, Owner::Managed);
    if (!*host_pointer) return hipErrorOutOfMemory;
    memcpy(*host_pointer, initial, size);
    if (const Variable* device_pointer = static_cast<Binary*>(binary)->module().variable(name))
      memcpy(device_pointer->address, host_pointer, sizeof(void*));
    return hipSuccess;
  });
}

EXPORT void __hipUnregisterFatBinary(Binary* binary) {
  Lock lock;
  std::erase_if(symbols(), [=](const Symbol& symbol) { return symbol.binary == binary; });
  delete binary->loaded;
  delete binary;
}

EXPORT hipError_t hipGetSymbolAddress(void** address, const void* symbol) {
  return with_variable(symbol, 0, 0, [=](u8* start, u64) { return answer(address, start); });
}

EXPORT hipError_t hipGetSymbolSize(size_t* result, const void* symbol) {
  return with_variable(symbol, 0, 0, [=](u8*, u64 size) { return answer(result, size); });
}

EXPORT hipError_t hipMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t offset,
                                         hipMemcpyKind kind, hipStream_t stream) {
  return with_variable(symbol, offset, size, [=](u8* to, u64) { return hipMemcpyAsync(to, from, size, kind, stream); });
}

EXPORT hipError_t hipMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset, hipMemcpyKind kind,
                                           hipStream_t stream) {
  return with_variable(symbol, offset, size,
                       [=](u8* from, u64) { return hipMemcpyAsync(to, from, size, kind, stream); });
}

EXPORT hipError_t hipMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset,
                                    hipMemcpyKind kind) {
  return hipMemcpyToSymbolAsync(symbol, from, size, offset, kind, nullptr);
}

EXPORT hipError_t hipMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset, hipMemcpyKind kind) {
  return hipMemcpyFromSymbolAsync(to, symbol, size, offset, kind, nullptr);
}

EXPORT hipError_t hipModuleLoadData(hipModule_t* handle, const void* image) {
  return api([&] {
    if (!handle || !image) return hipErrorInvalidValue;
    Module* module = new Module(image);
    if (!module->absence) return answer(handle, as<hipModule_t>(module));
    delete module;
    return hipErrorNoBinaryForGpu;
  });
}

EXPORT hipError_t hipModuleLoad(hipModule_t* handle, const char* path) {
  FILE* file = path ? fopen(path, "re") : nullptr;
  if (!file) return recorded(hipErrorFileNotFound);
  std::vector<char> image;
  for (int byte; (byte = getc(file)) != EOF;) image.push_back(byte);
  fclose(file);
  image.resize(image.size() + 64);  // room for any header
  return hipModuleLoadData(handle, image.data());
}

EXPORT hipError_t hipModuleUnload(hipModule_t handle) {
  return api([&] { return handle ? delete as<Module*>(handle), hipSuccess : hipErrorInvalidHandle; });
}

EXPORT hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t handle, const char* name) {
  if (!handle || !name) return recorded(hipErrorInvalidValue);
  const Kernel* kernel = as<Module*>(handle)->kernel(name);
  return kernel ? answer(function, as<hipFunction_t>(kernel)) : recorded(hipErrorNotFound);
}

EXPORT hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* size, hipModule_t handle, const char* name) {
  if (!handle || !name) return recorded(hipErrorInvalidValue);
  const Variable* variable = as<Module*>(handle)->variable(name);
  if (variable && address) *address = variable->address;
  if (variable && size) *size = variable->size;
  return require(variable, hipErrorNotFound);
}
