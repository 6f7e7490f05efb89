// Continuous batching: requests join and leave the steps of one decoding thread.
//
//     export PKG_CONFIG_PATH="$(kernspan install-c ~/.local)"
//     c++ -std=c++17 batching.cpp -pthread $(pkg-config --cflags --libs kernspan) -o batching
//     kernspan run -o trace.html -- ./batching

#include <kernspan.h>

#include <iostream>
#include <list>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

static kernspan_domain PHASES = KERNSPAN_DOMAIN("batching::phases");
static kernspan_domain OPS = KERNSPAN_DOMAIN("batching::op::cpu");

struct Request {
    kernspan::Span span;
    kernspan::Member member;
    std::string prompt, answer;
};

static void check(const std::string &prompt) {
    kernspan::Task phase(PHASES, KERNSPAN_NAME_PREPROCESS, {{"bytes", prompt.size()}});
    if (prompt.empty()) throw std::invalid_argument("the prompt is empty");
}

static void admit(std::list<Request> &running, const std::string &prompt) {
    kernspan::Span span(PHASES, "request", {{"gen_ai.request.model", "mirror"}});
    try {
        kernspan::Entered entered(span);
        check(prompt);
    } catch (const std::exception &error) {
        return span.fail(error.what());
    }
    kernspan::Member member(PHASES, span.context());
    running.push_back({std::move(span), std::move(member), prompt, ""});
}

// Gives each request one more letter. A kernel launched in here would become the child of "reverse".
static void step(std::list<Request> &running) {
    std::vector<const kernspan::Member *> members;
    for (const Request &request : running) members.push_back(&request.member);
    kernspan::counter(PHASES, "batch size", members.size());

    kernspan::Batch batch(members, PHASES, KERNSPAN_NAME_DECODE);
    kernspan::Task op(OPS, "reverse");
    for (Request &request : running) {
        request.answer += request.prompt.back();
        request.prompt.pop_back();
    }
}

static bool finish_if_done(const Request &request) {
    if (!request.prompt.empty()) return false;
    request.span.record({{"gen_ai.usage.output_tokens", request.answer.size()}});
    std::cout << request.answer << '\n';
    return true;
}

int main() {
    std::list<Request> running;
    for (const char *prompt : {"upg", "", "ih"}) admit(running, prompt);
    std::thread decoder([&] {
        kernspan_name_thread("decoder");
        while (!running.empty()) {
            step(running);
            running.remove_if(finish_if_done);
        }
    });
    decoder.join();
}
