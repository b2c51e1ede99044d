#include "lockstep/apps/command.hpp"

int main(int argc, char** argv) { return lockstep::run_command(argc, argv); }
