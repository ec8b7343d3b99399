"""What a learner or an instructor does around the lessons.

course_copy.py, solved.py               a learner's copy, and the labs solved in it
classroom.py                            what a class has in common
staging.py                              its shared folder of models
kernel.py, environment.py               its Jupyter kernel
rehearsal.py, execute.py, report.py     running the lessons beforehand
"""
