"""field_run OUT [dev|held|all] [kind] : writes runs to CSV; prints summary only for asked half."""
import sys, time, warnings; sys.path.insert(0,'../shared/scorecard'); sys.dont_write_bytecode=True
warnings.simplefilter('ignore')
import field, field_tasks, pandas as pd
t=field_tasks.catalogue(); s=time.time()
field.runs(t).to_csv(sys.argv[1],index=False); print(time.time()-s)
