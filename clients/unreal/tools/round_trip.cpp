// A minimal use of the core: `round_trip PORT FRAMES` prints the median microseconds from a
// 640x360 frame to its control, at 60 fps.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "HoleshotCore/client.h"

int main(int count, char** arguments) {
  if (count != 3 || std::atoi(arguments[2]) < 1) {
    std::fprintf(stderr, "usage: round_trip PORT FRAMES\n");
    return 2;
  }
  holeshot::Hello hello;
  hello.policy = "hover";
  holeshot::Client client(std::atoi(arguments[1]), hello);
  if (!client.connect(30)) {
    std::fprintf(stderr, "%s\n", client.trouble().c_str());
    return 1;
  }
  const std::vector<std::uint8_t> pixels(640 * 360 * 3, 128);
  holeshot::Frame frame;
  frame.image = {pixels.data(), 640, 360, holeshot::Encoding::rgb};
  std::vector<double> round_trips_s;
  for (int remaining = std::atoi(arguments[2]); remaining; --remaining) {
    std::this_thread::sleep_for(std::chrono::microseconds(16667));
    frame.captured_s = frame.taken_s = holeshot::now_s();
    if (client.step(frame).status == holeshot::Status::ok)
      round_trips_s.push_back(holeshot::now_s() - frame.taken_s);
  }
  if (round_trips_s.empty()) {
    std::fprintf(stderr, "no frame had an ok reply: %s\n", client.trouble().c_str());
    return 1;
  }
  std::sort(round_trips_s.begin(), round_trips_s.end());
  std::printf("%.1f\n", 1e6 * round_trips_s[round_trips_s.size() / 2]);
}
