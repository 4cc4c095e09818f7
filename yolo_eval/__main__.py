from yolo_eval.cli.main import main

main()
