# The unit tests, which need no root. tests/live is run by pytest.
find_package(GTest REQUIRED)
file(GLOB SOURCES CONFIGURE_DEPENDS unit/*.cc)
add_executable(unit_tests ${SOURCES})
target_compile_options(unit_tests PRIVATE -O0) # Halves the time that they take to build.
target_compile_definitions(unit_tests PRIVATE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(unit_tests PRIVATE torchbpf_daemon nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
if(TARGET torchbpf_bookkeeper)
  target_sources(unit_tests PRIVATE unit/cupti/bookkeeper_test.cc)
  target_link_libraries(unit_tests PRIVATE torchbpf_bookkeeper)
endif()
include(GoogleTest)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST)
