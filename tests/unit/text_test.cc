// The small functions that turn text into values and back.
#include <gtest/gtest.h>

#include "base/duration_text.h"
#include "base/time.h"
#include "host/elf_file.h"
#include "host/procfs.h"
#include "report/markup.h"
#include "report/terminal.h"
#include "rules/user_code.h"
#include "target/demangle.h"
#include "target/proc_text.h"

namespace torchbpf {
namespace {

TEST(Duration, Parses) {
  EXPECT_EQ(*ParseDuration("500ms"), 500 * kMillisecond);
  EXPECT_EQ(*ParseDuration("1m 30s"), 90 * kSecond);
  EXPECT_EQ(*ParseDuration("5min"), 300 * kSecond);
  EXPECT_EQ(*ParseDuration("2.5"), 2500 * kMillisecond);
  for (const char* text : {"2mins", "2 minutes", "2 Min", "120secs", "00:02:00", " 1 min 60 s ", "120000msec"}) {
    EXPECT_EQ(ParseDuration(text).value_or(0), 120 * kSecond) << text;
  }
  EXPECT_EQ(*ParseDuration("1hr"), 3600 * kSecond);
  EXPECT_EQ(*ParseDuration("0.3"), 300 * kMillisecond);
  EXPECT_EQ(*ParseDuration("1-01:00:05"), 90005 * kSecond);
  for (const char* bad : {"2:00", "1m30", "1 30", "2M", "1,5s", "1.2.3s", "1::", "2mo", "", "s", "-1s", "0", "10x",
                          "inf", "1e9h", "99999999999999999999h"}) {
    EXPECT_FALSE(ParseDuration(bad).ok()) << bad;
  }
}

TEST(Duration, RoundsDown) {
  EXPECT_EQ(FormatDuration(999'999'999), "999ms");
  EXPECT_EQ(FormatDuration(2999 * kMillisecond), "2.9s");
  EXPECT_EQ(FormatDuration(581 * kSecond), "9m 41s");
  EXPECT_EQ(FormatDuration(7260 * kSecond), "2h 1m");
}

TEST(Printable, SpellsOutWhatCouldActOnATerminal) {
  EXPECT_EQ(Printable("größe 数据"), "größe 数据");
  EXPECT_EQ(Printable("\x1b[2J\n"), "\\x1b[2J\\x0a");
  EXPECT_EQ(Printable("\xc2\x9b|\xff|\xe6\x95"), "\\xc2\\x9b|\\xff|\\xe6\\x95");
}

TEST(Width, CountsColumns) {
  EXPECT_EQ(Width("größe"), 5U);
  EXPECT_EQ(Width("数据 🔥"), 7U);
  EXPECT_EQ(Width("e\u0301"), 1U);
  EXPECT_EQ(Wrap("数据 加载 器", "", 9), "数据 加载\n器\n");
  EXPECT_EQ(Shortened("数据加载", 8), "数据加载");
  EXPECT_EQ(Shortened("数据加载", 6), "数据…");
  EXPECT_EQ(Shortened("loader", 4), "loa…");
}

TEST(Demangle, KeepsOnlyTheName) {
  EXPECT_EQ(Demangle("_ZN5torch8autograd10ReadyQueue3popEv.cold"), "torch::autograd::ReadyQueue::pop");
  EXPECT_EQ(Demangle("_Z3maxIiET_S0_S0_"), "max<int>");
  EXPECT_EQ(Demangle("_ZN12_GLOBAL__N_13runEv"), "(anonymous namespace)::run");
  EXPECT_EQ(Demangle("_ZZ4mainENKUlvE_clEv"), "main::{lambda()#1}::operator()");
  EXPECT_EQ(Demangle("_ZThn16_N4gloo4Pair4recvEi"), "gloo::Pair::recv");
  EXPECT_EQ(Demangle("_ZTv0_n24_N4gloo4Pair4recvEi"), "gloo::Pair::recv");
  EXPECT_EQ(Demangle("_ZGVZ4loadvE5table"), "load()::table");
  EXPECT_EQ(Demangle("_ZNK4c10d5Store4nameB5cxx11Ev"), "c10d::Store::name");
  const std::string too_long = "_Z2000" + std::string(2000, 'f') + "v";
  EXPECT_EQ(Demangle(too_long), too_long);
  EXPECT_EQ(Demangle("pthread_cond_wait@@GLIBC_2.3.2"), "pthread_cond_wait");
  EXPECT_EQ(Demangle("_Znot mangled"), "_Znot mangled");
}

TEST(Mappings, ParseAndSkipWhatIsMalformedOrRepeated) {
  const std::vector<Mapping> mappings = ParseMappings(
      "1000-3000 r-xp 00002000 fe:01 77     /opt/my lib.so (deleted)\n"
      "2000-3000 r-xp 00003000 fe:01 77     /opt/my lib.so (deleted)\n"
      "nonsense\n"
      "4000-5000 rw-s 00000000 00:00 0\n");
  ASSERT_EQ(mappings.size(), 2U);
  EXPECT_EQ(mappings[0].path, "/opt/my lib.so");
  EXPECT_EQ(mappings[0].offset, 0x2000U);
  EXPECT_TRUE(mappings[0].executable && mappings[1].shared);
}

TEST(UserCode, LeavesOutLibrariesAndSystemHeaders) {
  for (const char* own : {"/srv/train.py", "train.py", "<string>", "/usr/src/app/main.cc"}) {
    EXPECT_TRUE(IsUserSource(own, {})) << own;
  }
  for (const char* other : {"/env/lib/python3.12/queue.py", "/x/site-packages/torch/_tensor.py", "<frozen runpy>",
                            "/usr/include/c++/12/mutex"}) {
    EXPECT_FALSE(IsUserSource(other, {})) << other;
  }
  EXPECT_TRUE(IsUserBinary("/srv/build/server", {}));
  EXPECT_FALSE(IsUserBinary("/srv/env/lib/libstdc++.so.6", {}));
}

TEST(Mounts, AreLocalByTheirTypeAndNotByTheirDevice) {
  const std::vector<Mount> mounts = ParseMounts(
      "20 1 254:0 / / rw - ext4 /dev/vda rw\n21 20 1273:181606 / /scratch rw - lustre 10.0.0.1@o2ib:/fs rw\n");
  ASSERT_EQ(mounts.size(), 2);
  EXPECT_TRUE(mounts[0].IsLocal());
  EXPECT_FALSE(mounts[1].IsLocal());
}

}  // namespace
}  // namespace torchbpf
