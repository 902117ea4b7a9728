// The small types that keep the records of a large job small.
#include <gmock/gmock.h>

#include <limits>

#include "base/id_map.h"
#include "base/id_set.h"
#include "base/sort_by_key.h"
#include "snapshot/pool.h"
#include "torchbpf/boxed.h"
#include "torchbpf/shared_string.h"

namespace torchbpf {
namespace {

TEST(SharedString, CopiesShareTheTextAndOutliveTheOriginal) {
  SharedString original = "cudaStreamSynchronize";
  const SharedString copy = original;
  EXPECT_EQ(&copy.str(), &original.str());
  original = absl::StrCat(original, "!");
  EXPECT_EQ(copy.str(), "cudaStreamSynchronize");
  EXPECT_EQ(original.str(), "cudaStreamSynchronize!");
}

TEST(SharedString, GoesByItsText) {
  EXPECT_TRUE(SharedString("a") == SharedString("a"));
  EXPECT_TRUE(SharedString("a") < SharedString("b"));
  EXPECT_TRUE(SharedString("").empty());
  EXPECT_EQ(absl::HashOf(SharedString("a")), absl::HashOf(SharedString("a")));
}

TEST(Boxed, ACopyHasAValueOfItsOwn) {
  Boxed<int> original = 1;
  const Boxed<int> copy = original;
  EXPECT_TRUE(copy == original);
  ++*original;
  EXPECT_EQ(*copy, 1);
  original.reset();
  EXPECT_FALSE(copy == original);
  EXPECT_TRUE(original == Boxed<int>());
}

TEST(Pool, KeepsOneCopyOfWhatTwoMakeAtOnce) {
  const auto is_wanted = [](const std::string& known) { return known == "ring"; };
  std::shared_ptr<const std::string> faster;
  const auto slower = Pool<std::string>::Get(1, is_wanted, [&] {
    faster = Pool<std::string>::Get(1, is_wanted, [] { return std::string("ring"); });
    return std::string("ring");
  });
  EXPECT_EQ(slower, faster);
}

TEST(IdSet, TakesAnyIdOnce) {
  const std::vector ids = {0, 63, 64, -1, -64, std::numeric_limits<int>::min(), std::numeric_limits<int>::max()};
  IdSet set(ids);
  for (const int id : ids) {
    EXPECT_TRUE(set.Has(id)) << id;
    EXPECT_FALSE(set.Add(id)) << id;
  }
  EXPECT_EQ(set.size(), ids.size());
  for (const int id : {1, 32, 62, 128, -2, -65}) {
    EXPECT_FALSE(set.Has(id)) << id;
    EXPECT_TRUE(set.Add(id)) << id;
  }
}

TEST(SortByKey, TakesEachKeyOnceAndKeepsTheOrderOfEqualOnes) {
  std::vector<std::string> words = {"ring", "tree", "all", "chain", "one"};
  int taken = 0;
  SortByKey(words, [&](const std::string& word) {
    ++taken;
    return word.size();
  });
  EXPECT_EQ(words, (std::vector<std::string>{"all", "one", "ring", "tree", "chain"}));
  EXPECT_EQ(taken, 5);
}

TEST(IdMap, TakesAnyIdAndKeepsTheOrderOfInsertion) {
  constexpr int kHighest = std::numeric_limits<int>::max();
  IdMap<int> map;
  map[kHighest] = 6;
  for (const int id : {16, -1, 15, 0}) map[id] = id;
  ++map[kHighest];
  EXPECT_EQ(map.Get(kHighest), 7);
  EXPECT_TRUE(map.Has(0));
  EXPECT_FALSE(map.Has(1));
  EXPECT_EQ(map.Get(17), 0);
  std::vector<int> ids;
  for (const auto& [id, value] : map) ids.push_back(id);
  EXPECT_THAT(ids, testing::ElementsAre(kHighest, 16, -1, 15, 0));
}

}  // namespace
}  // namespace torchbpf
