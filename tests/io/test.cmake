add_dependencies(${target} treadle_cli)
