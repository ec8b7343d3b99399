"""Write the scripts in slurm/ from slurm/parts. Usage: python -m shardlab_dev.job_scripts"""

from shardlab.cluster.scripts import assembly


def main() -> None:
    for name, text in assembly.standing_alone().items():
        (assembly.PARTS.parent / name).write_text(text)


if __name__ == "__main__":
    main()
