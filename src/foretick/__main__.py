from foretick.cli import main

main()
