/* Programs that were written for E2B expect to run as `user`, in /home/user. The backend mounts the
 * home there too. */
#pragma once

/* Makes processes start there, and gives the sandbox's user that name if /etc is writable. */
void user_account_adopt(void);
