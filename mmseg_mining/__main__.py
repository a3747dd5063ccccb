from mmseg_mining.cli import main

if __name__ == "__main__":  # a loader process that is spawned imports this module too
    main()
