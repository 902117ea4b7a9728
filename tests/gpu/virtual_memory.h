#pragma once

#include <map>
#include <string>

using Functions = std::map<std::string, void*>;

// Turns a function, or a lambda that captures nothing, into an entry of such a table.
template <typename Function>
void* Entry(Function function) {
  return reinterpret_cast<void*>(+function);
}

// The driver's cuMem functions.
Functions VirtualMemoryFunctions();
