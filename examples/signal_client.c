/* A client of the signal server, for a model whose inputs and outputs are float32.
 *
 *     gcc -O2 -o signal_client signal_client.c
 *     ./signal_client /run/provision-signal/signal.sock 0.5 -1.25 ...
 *
 * It prints the model's hash and tensors. Given one number for each input element, it prints the
 * outputs too. docs/signal.md has the protocol, which is little-endian, as x86-64 and Arm are.
 */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { VERSION = 1, DESCRIBE = 1, INFER = 2, FLOAT32 = 1, MAX_BODY = 16 << 20 };

struct header { char magic[4]; uint16_t version, kind; uint32_t length, id; };
struct model { uint8_t sha256[32]; uint16_t inputs, outputs; };
struct tensor { uint8_t type, rank; uint16_t name_length; };

/* One buffer each way, so that a request is one system call. */
static struct { struct header header; union { char bytes[MAX_BODY]; float floats[MAX_BODY / 4]; }; }
    request, reply;

static void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

/* Sends request's first `length` bytes, and fills reply. */
static void exchange(int fd, uint16_t kind, uint32_t length) {
    static uint32_t id;
    request.header = (struct header){{'P', 'S', 'I', 'G'}, VERSION, kind, length, ++id};
    for (size_t done = 0, size = sizeof request.header + length; done < size;) {
        ssize_t count = send(fd, (char *)&request + done, size - done, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR) fail("send", strerror(errno));
        if (count > 0) done += (size_t)count;
    }
    size_t done = 0;
    while (done < sizeof reply.header || done < sizeof reply.header + reply.header.length) {
        ssize_t count = recv(fd, (char *)&reply + done, sizeof reply - done, 0);
        if (count == 0) fail("recv", "the server closed the connection");
        if (count < 0 && errno != EINTR) fail("recv", strerror(errno));
        if (count > 0) done += (size_t)count;
        if (done >= sizeof reply.header && (memcmp(reply.header.magic, "PSIG", 4) || reply.header.id != id))
            fail("recv", "what answered isn't a signal server");
    }
    if (reply.header.kind != kind) {
        fprintf(stderr, "refused: %.*s\n", (int)reply.header.length - 4, reply.bytes + 4);
        exit(1);
    }
}

/* Returns how many numbers the inputs take, or 0 if any tensor isn't float32. */
static size_t describe(int fd) {
    exchange(fd, DESCRIBE, 0);
    struct model model;
    memcpy(&model, reply.bytes, sizeof model);
    printf("model ");
    for (int i = 0; i < 32; i++) printf("%02x", model.sha256[i]);
    printf("\n");

    const char *next = reply.bytes + sizeof model;
    size_t numbers = 0;
    int all_float = 1;
    for (int i = 0; i < model.inputs + model.outputs; i++) {
        struct tensor tensor;
        uint32_t shape[UINT8_MAX];
        memcpy(&tensor, next, sizeof tensor);
        memcpy(shape, next + sizeof tensor, tensor.rank * sizeof *shape);
        const char *name = next + sizeof tensor + tensor.rank * sizeof *shape;
        next = name + tensor.name_length;

        size_t elements = 1;
        printf("%s %.*s [", i < model.inputs ? "input" : "output", tensor.name_length, name);
        for (int axis = 0; axis < tensor.rank; axis++) {
            printf("%s%u", axis ? ", " : "", shape[axis]);
            elements *= shape[axis];
        }
        printf("]\n");
        if (i < model.inputs) numbers += elements;
        all_float &= tensor.type == FLOAT32;
    }
    return all_float ? numbers : 0;
}

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (argc < 2 || strlen(argv[1]) >= sizeof address.sun_path)
        fail("usage", "signal_client SOCKET [NUMBER...]");
    strcpy(address.sun_path, argv[1]);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address)) fail(argv[1], strerror(errno));

    size_t numbers = describe(fd);
    if (argc > 2) {
        if (numbers != (size_t)argc - 2) fail("usage", "give one number for each float32 input element");
        for (size_t i = 0; i < numbers; i++) {
            char *end;
            request.floats[i] = strtof(argv[i + 2], &end);
            if (*end || end == argv[i + 2]) fail(argv[i + 2], "not a number");
        }
        exchange(fd, INFER, (uint32_t)(numbers * sizeof(float)));
        for (size_t i = 0; i < reply.header.length / sizeof(float); i++)
            printf("%s%.9g", i ? " " : "", reply.floats[i]);
        printf("\n");
    }
    return close(fd);
}
