/* With -DLIBRARY, the outline of libggml-base. Otherwise a program that makes a buffer of each name
 * that it is given, and places one tensor of 1,000 bytes in the first, 2,000 in the second, and so on. */
#include <stdint.h>
#include <stdlib.h>

struct buffer { const char *name; char *base; size_t size; };
struct tensor { int type; struct buffer *buffer; int64_t extents[4]; };
void place(struct buffer *, struct tensor *), discard(struct buffer *);

#ifdef LIBRARY
const char *ggml_get_name(struct tensor *tensor) { return "output.weight"; }
size_t ggml_nbytes(struct tensor *tensor) { return tensor->extents[0]; }
int ggml_n_dims(struct tensor *tensor) { return 1; }
const char *ggml_op_desc(struct tensor *tensor) { return "NONE"; }
const char *ggml_type_name(int type) { return "i8"; }
const char *ggml_backend_buffer_name(struct buffer *buffer) { return buffer->name; }
void *ggml_backend_buffer_get_base(struct buffer *buffer) { return buffer->base; }
size_t ggml_backend_buffer_get_size(struct buffer *buffer) { return buffer->size; }
int ggml_backend_buffer_get_usage(struct buffer *buffer) { return 0; }
void ggml_backend_tensor_alloc(struct buffer *buffer, struct tensor *tensor, void *at) { tensor->buffer = buffer; }
void ggml_backend_buffer_free(struct buffer *buffer) { buffer->size = 0; }
void place(struct buffer *buffer, struct tensor *tensor) { ggml_backend_tensor_alloc(buffer, tensor, buffer->base); }
void discard(struct buffer *buffer) { ggml_backend_buffer_free(buffer); }
#else
int main(int count, char **names) {
    struct buffer buffers[16];
    for (int i = 1; i < count; i++) {
        buffers[i] = (struct buffer){names[i], (char *)0x7000000000 + (i << 20), 1 << 20};
        place(&buffers[i], &(struct tensor){.extents = {1000 * i}});
    }
    for (int i = 1; i < count; i++) discard(&buffers[i]);
}
#endif
