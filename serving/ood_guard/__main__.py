from ood_guard.cli import main

main()
