from crashmatrix.cli import main

main()
