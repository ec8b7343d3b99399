"""What a learner or an instructor does around the lessons.

classroom.py                            what a class has in common
selection.py, edition.py                its lessons, and its site's values in them
course_copy.py, solved.py               a learner's copy, and the labs solved in it
staging.py                              the class's shared folder of models
kernel.py, environment.py               its Jupyter kernel
readiness.py, access.py                 what a learner will meet
rehearsal.py, execute.py, report.py     running the lessons beforehand
progress.py, class_table.py             who is stuck
"""
