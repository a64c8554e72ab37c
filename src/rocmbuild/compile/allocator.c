// A malloc that is preloaded into clang, which makes and walks millions of small objects on one thread.
//
// Each block holds objects of one size. Freed objects are marked in a bitmap and handed out again in address order, so
// what is made together lies together however old the heap is. A free list would scatter it.
//
// The heap belongs to the first thread, and has no locks. Other threads, and all large or aligned requests, are served
// by glibc. An object that another thread frees is never reused.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

#define GRAIN ((size_t)16)  // every object's alignment, and what one bit of the bitmap stands for
#define LARGEST ((size_t)16 << 10)
#define BLOCK ((size_t)64 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define GROWTH ((size_t)32 << 20)
#define HEAP ((size_t)4 << 30)
#define WORD (64 * GRAIN)  // the bytes that one word of the bitmap covers
#define SIZES 52           // 32 up to 512 bytes, then four to each doubling

struct block {
  struct block* next;  // in its size's queue
  uint32_t free_bytes;
  uint8_t size, queued;
};

struct size {
  void* spare;                 // the last one freed, which is still in the processor's cache
  uint64_t *word, *words_end;  // what is left of the block that is being reused
  char *fresh, *fresh_end;     // what is left of the newest block
  struct block* queue;         // blocks with enough free to be worth reusing
  size_t bytes;
};

static char* heap;
static size_t reserved, writable, used;
static struct size sizes[SIZES];
static struct block blocks[HEAP / BLOCK];
static uint64_t freed[HEAP / WORD];
// LARGEST and HEAP on the thread that owns the heap. They are 0 on any other, so no request or pointer is in range.
static __thread __attribute__((tls_model("initial-exec"))) size_t my_largest, my_heap;

static inline struct size* size_for(size_t bytes) {
  size_t last = bytes - 1;
  if (last < 512) return &sizes[last / GRAIN];
  int top = 63 - __builtin_clzl(last);
  return &sizes[32 + (top - 9) * 4 + (last >> (top - 2)) % 4];
}

__attribute__((constructor)) static void start(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur != RLIM_INFINITY) return;  // reserving would use it up
  char* range = mmap(NULL, HEAP + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) return;
  heap = range + -(uintptr_t)range % HUGE_PAGE;
  madvise(heap, HEAP, MADV_HUGEPAGE);
  for (size_t bytes = GRAIN; bytes <= LARGEST; bytes += GRAIN) size_for(bytes)->bytes = bytes;
  reserved = my_heap = HEAP;
  my_largest = LARGEST;
}

static int add_block(struct size* size) {
  if (used == writable) {
    if (writable == HEAP || mprotect(heap + writable, GROWTH, PROT_READ | PROT_WRITE)) return 0;
    writable += GROWTH;
  }
  blocks[used / BLOCK].size = size - sizes;
  size->fresh = heap + used;
  used += BLOCK;
  size->fresh_end = heap + used;
  return 1;
}

static void* take_next(struct size* size) {
  for (;;) {
    for (; size->word != size->words_end; size->word++) {
      uint64_t bits = *size->word;
      if (!bits) continue;
      *size->word = bits & (bits - 1);
      size_t offset = (size->word - freed) * WORD + __builtin_ctzll(bits) * GRAIN;
      blocks[offset / BLOCK].free_bytes -= size->bytes;
      return heap + offset;
    }
    struct block* block = size->queue;
    if (!block) break;
    size->queue = block->next;
    block->queued = 0;
    size->word = freed + (block - blocks) * (BLOCK / WORD);
    size->words_end = size->word + BLOCK / WORD;
  }
  if ((size_t)(size->fresh_end - size->fresh) < size->bytes && !add_block(size)) return __libc_malloc(size->bytes);
  size->fresh += size->bytes;
  return size->fresh - size->bytes;
}

static inline void* take(size_t bytes) {
  if (bytes - 1 >= my_largest) return __libc_malloc(bytes);
  struct size* size = size_for(bytes);
  void* object = size->spare;
  if (!object) return take_next(size);
  size->spare = NULL;
  return object;
}

static inline size_t offset_of(void* object) { return (uintptr_t)object - (uintptr_t)heap; }

// 0 for an object of glibc's.
static size_t own_size(void* object) {
  return offset_of(object) < reserved ? sizes[blocks[offset_of(object) / BLOCK].size].bytes : 0;
}

static void give_back(void* object) {
  size_t offset = offset_of(object);
  if (offset >= my_heap) {
    if (offset >= reserved) __libc_free(object);
    return;
  }
  struct block* block = &blocks[offset / BLOCK];
  struct size* size = &sizes[block->size];
  if (!size->spare) {
    size->spare = object;
    return;
  }
  freed[offset / WORD] |= (uint64_t)1 << offset % WORD / GRAIN;
  block->free_bytes += size->bytes;
  if (block->free_bytes >= BLOCK / 4 && !block->queued) {
    block->queued = 1;
    block->next = size->queue;
    size->queue = block;
  }
}

static inline void* take_aligned(size_t bytes, size_t alignment) {
  return alignment <= GRAIN ? take(bytes) : __libc_memalign(alignment, bytes);
}

// C's functions. The aligned ones are here so that `free` never gets an object of some third allocator's.

void* malloc(size_t bytes) { return take(bytes); }
void* memalign(size_t alignment, size_t bytes) { return take_aligned(bytes, alignment); }
void* aligned_alloc(size_t alignment, size_t bytes) { return take_aligned(bytes, alignment); }
void free(void*) __attribute__((alias("give_back")));

int posix_memalign(void** result, size_t alignment, size_t bytes) {
  if (alignment < sizeof(void*) || alignment & (alignment - 1)) return EINVAL;
  void* object = take_aligned(bytes, alignment);
  if (!object) return ENOMEM;
  *result = object;
  return 0;
}

void* calloc(size_t count, size_t each) {
  size_t bytes;
  if (__builtin_mul_overflow(count, each, &bytes) || bytes > my_largest) return __libc_calloc(count, each);
  void* object = take(bytes);
  return object ? memset(object, 0, bytes) : NULL;
}

void* realloc(void* object, size_t bytes) {
  if (!object) return take(bytes);
  size_t had = own_size(object);
  if (!had) return __libc_realloc(object, bytes);
  if (bytes <= had) return object;
  void* larger = take(bytes);
  if (!larger) return NULL;
  memcpy(larger, object, had);
  give_back(object);
  return larger;
}

size_t malloc_usable_size(void* object) {
  if (own_size(object)) return own_size(object);
  size_t (*glibcs)(void*) = dlsym(dlopen("libc.so.6", RTLD_LAZY), "malloc_usable_size");
  return glibcs(object);
}

// C++'s operators, by their mangled names. Most of clang's requests come this way, and libstdc++ would add two calls.

static inline void* or_fail(void* object) {
  if (object) return object;
  fputs("LLVM ERROR: out of memory\n", stderr);  // as LLVM's own handler does
  abort();
}

#define OPERATORS(new, delete)                                                                                     \
  void* new##m(size_t bytes) { return or_fail(take(bytes)); }                                                      \
  void* new##mRKSt9nothrow_t(size_t bytes) { return take(bytes); }                                                 \
  void* new##mSt11align_val_t(size_t bytes, size_t alignment) { return or_fail(take_aligned(bytes, alignment)); }  \
  void* new##mSt11align_val_tRKSt9nothrow_t(size_t bytes, size_t alignment) {                                      \
    return take_aligned(bytes, alignment);                                                                         \
  }                                                                                                                \
  void delete##Pv(void*) __attribute__((alias("give_back")));                                                      \
  void delete##Pvm(void*) __attribute__((alias("give_back")));                                                     \
  void delete##PvRKSt9nothrow_t(void*) __attribute__((alias("give_back")));                                        \
  void delete##PvSt11align_val_t(void*) __attribute__((alias("give_back")));                                       \
  void delete##PvmSt11align_val_t(void*) __attribute__((alias("give_back")));                                      \
  void delete##PvSt11align_val_tRKSt9nothrow_t(void*) __attribute__((alias("give_back")));

OPERATORS(_Znw, _Zdl)  // new and delete
OPERATORS(_Zna, _Zda)  // new[] and delete[]
