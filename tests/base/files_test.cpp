#include "base/files.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "support/scratch.h"

namespace depthroute {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::IsEmpty;
using testing::Scratch;

std::string contents(const Path& path) { return read_file(path, 1 << 20); }

void fill_and_commit(const Path& path) {
  AtomicFolder folder(path);
  write_file_atomically(folder.staging() / "a", "1");
  folder.commit();
}

TEST(ReadFile, NamesThePathAndTheReason) {
  const Scratch scratch;
  EXPECT_THAT([&] { contents(scratch / "absent"); }, fails_with("absent: No such file"));
  EXPECT_THAT([&] { contents(scratch.path()); }, fails_with("Is a directory"));
}

TEST(ReadFile, HoldsToItsLimit) {
  const Scratch scratch;
  const Path file = scratch.write("a", "12345");
  EXPECT_EQ(read_file(file, 5), "12345");
  EXPECT_THAT([&] { read_file(file, 4); }, fails_with("larger than the limit of 4 B"));
  EXPECT_THAT([&] { read_file("/dev/zero", 100'000); }, fails_with("larger than the limit"));
}

TEST(ReadTextFile, DropsTheMarkAndKeepsLineEnds) {
  const Scratch scratch;
  EXPECT_EQ(read_text_file(scratch.write("a", "\xEF\xBB\xBFx\r\ny"), 100), "x\r\ny");
  const Path binary = scratch.write("b", std::string("PK\3\4\0\0\0\1", 8));
  EXPECT_THAT([&] { read_text_file(binary, 100); }, fails_with("binary data"));
}

TEST(MappedFile, MapsRegularFilesOnly) {
  const Scratch scratch;
  EXPECT_EQ(MappedFile(scratch.write("a", "abc")).bytes(), "abc");
  EXPECT_EQ(MappedFile(scratch.write("empty", "")).bytes(), "");
  ASSERT_EQ(mkfifo((scratch / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { MappedFile(scratch / "pipe").bytes(); }, fails_with("not a regular file"));
}

TEST(AtomicFile, ChangesNothingUntilItCommits) {
  const Scratch scratch;
  const Path path = scratch.write("a", "old");
  AtomicFile(path).write("abandoned");
  EXPECT_THAT(list_folder(scratch.path()), ElementsAre(path));

  AtomicFile file(path);
  file.write("...w");
  file.write_at(0, "a ne");
  file.write("w");
  EXPECT_EQ(contents(path), "old");
  file.commit();
  EXPECT_EQ(contents(path), "a new");
  EXPECT_THAT(list_folder(scratch.path()), ElementsAre(path));
}

TEST(AtomicFile, KeepsTheOldFileWhenAWriteFails) {
  const Scratch scratch;
  const Path path = scratch.write("a", "old");
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{1000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THAT([&] { write_file_atomically(path, std::string(2000, 'x')); },
              fails_with("cannot write " + path.string()));
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(contents(path), "old");
  EXPECT_THAT(list_folder(scratch.path()), ElementsAre(path));
}

TEST(AtomicFile, WritesThroughALinkAndNeverOverAFolder) {
  const Scratch scratch;
  fs::create_symlink(scratch.write("real", "old"), scratch / "link");
  write_file_atomically(scratch / "link", "new");
  EXPECT_EQ(contents(scratch / "real"), "new");
  EXPECT_THAT([&] { write_file_atomically(scratch.path(), ""); }, fails_with("not a regular file"));
}

TEST(AtomicFolder, AppearsWholeUnderMissingParents) {
  const Scratch scratch;
  AtomicFolder folder(scratch / "x/y/out/");
  write_file_atomically(folder.staging() / "a", "1");
  EXPECT_FALSE(fs::exists(scratch / "x/y/out"));
  folder.commit();
  EXPECT_EQ(contents(scratch / "x/y/out/a"), "1");
  EXPECT_THAT(list_folder(scratch / "x/y"), ElementsAre(scratch / "x/y/out"));
}

TEST(AtomicFolder, LeavesNothingWithoutACommit) {
  const Scratch scratch;
  for (const Path& path : {scratch / "x/y/out", scratch.path()}) {
    write_file_atomically(AtomicFolder(path).staging() / "a", "1");
    EXPECT_THAT(list_folder(scratch.path()), IsEmpty());
  }
}

TEST(AtomicFolder, FillsTheWorkingDirectoryInPlace) {
  const Scratch scratch;
  const Path before = fs::current_path();
  fs::current_path(scratch.path());
  fill_and_commit(".");
  EXPECT_THAT(list_folder("."), ElementsAre("./a"));
  fs::current_path(before);
}

TEST(AtomicFolder, FollowsLinksToEmptyAndAbsentFolders) {
  const Scratch scratch;
  fs::create_directory(scratch / "empty");
  for (const std::string target : {"empty", "absent"}) {
    const Path link = scratch / (target + "-link");
    fs::create_symlink(target, link);
    fill_and_commit(link / "");
    EXPECT_TRUE(fs::is_symlink(link));
    EXPECT_EQ(contents(scratch / target / "a"), "1");
  }
}

TEST(AtomicFolder, RefusesWhatItCannotOwn) {
  const Scratch scratch;
  const Path kept = scratch.write("full/.kept", "mine");
  fs::create_symlink("loop", scratch / "loop");
  EXPECT_THAT([&] { fill_and_commit(scratch / "full"); }, fails_with("not an empty folder"));
  EXPECT_THAT([&] { fill_and_commit(kept); }, fails_with("not an empty folder"));
  EXPECT_THAT([&] { fill_and_commit(kept / "below"); }, fails_with("cannot create"));
  EXPECT_THAT([&] { fill_and_commit(scratch / "loop"); }, fails_with("symbolic links"));
  EXPECT_EQ(contents(kept), "mine");
}

TEST(AtomicFolder, RefusesAFolderThatFilledMeanwhile) {
  const Scratch scratch;
  AtomicFolder folder(scratch / "out");
  write_file_atomically(folder.staging() / "a", "ours");
  scratch.write("out/a", "theirs");
  EXPECT_THAT([&] { folder.commit(); }, fails_with("not an empty folder"));
  EXPECT_EQ(contents(scratch / "out/a"), "theirs");
}

TEST(AtomicFolder, ClearsWhatAKilledWriterLeft) {
  const Scratch scratch;
  fs::create_directory(scratch / "existing");
  for (const Path& path : {scratch / "new", scratch / "existing"}) {
    const Path staging = AtomicFolder(path).staging();
    scratch.write((staging / "stale").string(), "");
    EXPECT_TRUE(is_absent_or_empty_folder(path));
    fill_and_commit(path);
    EXPECT_THAT(list_folder(path), ElementsAre(path / "a"));
    EXPECT_FALSE(fs::exists(staging));
  }
}

TEST(AtomicFolder, ClearsAMoveThatStoppedMidwayButNoFileOfTheUsers) {
  const Scratch scratch;
  const Path out = scratch / "out";
  fs::create_directory(out);
  {
    AtomicFolder folder(out);
    // The move stops at the second, whose name is the staging folder's own.
    for (const char* name : {"-first", ".depthroute.partial", "config.json"})
      write_file_atomically(folder.staging() / name, "");
    EXPECT_THAT([&] { folder.commit(); }, fails_with("cannot write"));
  }
  EXPECT_TRUE(fs::exists(out / "-first"));
  EXPECT_FALSE(fs::exists(out / "config.json"));
  EXPECT_TRUE(is_half_filled(out));
  const Path mine = scratch.write("out/mine", "");
  EXPECT_FALSE(is_absent_or_empty_folder(out));
  fs::remove(mine);
  fill_and_commit(out);
  EXPECT_THAT(list_folder(out), ElementsAre(out / "a"));
}

TEST(AtomicFolder, HasOneWriterAtATime) {
  const Scratch scratch;
  AtomicFolder first(scratch / "out");
  write_file_atomically(first.staging() / "a", "first");
  EXPECT_THAT([&] { fill_and_commit(scratch / "out"); }, fails_with("another process is writing"));
  first.commit();
  EXPECT_EQ(contents(scratch / "out/a"), "first");
}

}  // namespace
}  // namespace depthroute
