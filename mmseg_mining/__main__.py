from mmseg_mining.cli import main

main()
