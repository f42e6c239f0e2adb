// Leaks for 20 steps, in the way that the first argument names. With a second, ends in SIGKILL.
#include <csignal>
#include <map>
#include <memory>
#include <string>
#include <unistd.h>
#include <vector>

constexpr size_t STEP_BYTES = 512 << 10;

namespace store {
std::map<std::string, std::vector<char>> cache;
}

struct Server {
    std::vector<std::shared_ptr<std::string>> replies;

    __attribute__((noipa)) void serve() {
        auto reply = std::make_shared<std::string>(STEP_BYTES, 'x');
        replies.push_back(reply);
    }
};

std::unique_ptr<Server> server;

int main(int argc, char **argv) {
    std::string mode = argv[1];
    server = std::make_unique<Server>();
    for (int step = 0; step < 20; step++) {
        std::string request = "request number " + std::to_string(step);
        if (mode == "map") store::cache[request].resize(STEP_BYTES);
        if (mode == "server") server->serve();
        usleep(10000);
    }
    if (argc > 2) raise(SIGKILL);
}
