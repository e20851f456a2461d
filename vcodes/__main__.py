from vcodes.cli import main

main()
